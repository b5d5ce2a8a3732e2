#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "rankmesh/comm/control/mailbox.h"
#include "rankmesh/groups/job_store.h"
#include "rankmesh/groups/rendezvous.h"

namespace rankmesh::detail {

/// A rank's standing in a running job: it answers its peers, and leaves without harming them.
class ControlPlane {
 public:
  ControlPlane(JobStore store, const Meeting& meeting, GlobalRank self, Duration timeout);

  /// The rank that hosts the store stays while its peers are alive and have not left. Once one is
  /// found dead or frozen it stays for one more timeout at most, and after a `failure` for seconds.
  void leave(bool failure);

 private:
  void wait_for_peers(bool failure);

  JobStore store_;
  GlobalRank self_;
  std::optional<GlobalRank> host_;
  Duration timeout_;

  std::mutex mutex_;
  std::condition_variable someone_left_;
  /// On the host, the peers that are still here. Counting pings, not seconds, means that a job
  /// which was suspended as a whole does not wake up to find itself dead.
  std::map<GlobalRank, int> unanswered_pings_;

  Mailbox mailbox_;
};

}  // namespace rankmesh::detail
