#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "rankmesh/comm/control/mailbox.h"
#include "rankmesh/comm/core/peers.h"
#include "rankmesh/comm/live/job.h"
#include "rankmesh/comm/trace/inquiry.h"
#include "rankmesh/groups/job_store.h"
#include "rankmesh/groups/presence.h"
#include "rankmesh/groups/rendezvous.h"

namespace rankmesh::detail {

/// A rank's standing in a running job: it answers its peers, and leaves without harming them.
class ControlPlane final : public Peers {
 public:
  /// `world` holds every rank, and `address` is where this one can be reached.
  ControlPlane(JobStore store, const Meeting& meeting, const GroupInfo& world,
               const std::string& address, const std::shared_ptr<Recorder>& recorder,
               Duration timeout);
  ~ControlPlane() override { mailbox_.stop(); }

  /// Starts to answer the peers, and their remote calls unless `switchboard` is null.
  /// `on_inquiry` runs whenever some rank of the job has run into a failure and asks why.
  void start(
      const std::shared_ptr<Switchboard>& switchboard, std::function<void()> on_inquiry = [] {});

  Verdict investigate(std::int64_t call) override;
  bool has_ended(GlobalRank rank) override { return presence_.has_ended(rank); }
  void ask_to_answer(GlobalRank rank, int link) override;
  void begin_closing() override;
  void wait_until_all_close(const Deadline& deadline) override;
  /// The rank that hosts the store stays while its peers are alive and have not left. Once one is
  /// found dead or frozen it stays for one more timeout at most, and after a `failure` for seconds.
  void leave(bool failure) override;

 private:
  [[nodiscard]] std::optional<Verdict> find_unreachable(std::int64_t call) const;
  void count_as_closing(GlobalRank rank);
  void wait_for_peers(bool failure);
  /// Runs `step` unless the store is lost, and notes if it turns out to be.
  void while_store_lasts(const std::function<void()>& step);

  JobStore store_;
  StoreClient closing_;
  GroupInfo world_;
  GlobalRank self_;
  std::optional<GlobalRank> host_;
  Duration timeout_;
  std::shared_ptr<Recorder> recorder_;
  std::atomic<bool> store_lost_ = false;

  std::mutex mutex_;
  std::condition_variable someone_left_;
  /// On the host, the peers that are still here. Counting pings, not seconds, means that a job
  /// which was suspended as a whole does not wake up to find itself dead.
  std::map<GlobalRank, int> unanswered_pings_;

  std::function<void()> on_inquiry_;
  Presence presence_;
  Mailbox mailbox_;
  Inquiry inquiry_;
};

}  // namespace rankmesh::detail
