#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "rankmesh/control/host_record_table.h"
#include "rankmesh/control/lifelines.h"
#include "rankmesh/control/tree_query.h"
#include "rankmesh/groups/recovery/paxos_message.h"

namespace rankmesh::detail {

/// The voters that `process` watches on any host, and that watch it. In a job of up to 17 processes
/// these are all the others. In a larger one they are 8, evenly spaced, so that any run of a ninth
/// of the voters watches all the rest.
std::set<int> watched_by(int process, const std::set<int>& acceptors);

/// Collects the proof that a minority needs: which processes have ended, and how each last voted.
/// A process has it first-hand of all that share its host's ledger, and holds lifelines to the rest
/// of those that it watches.
class EndWatch {
 public:
  /// Listens on `endpoint`, which must stop before this is closed or destroyed.
  EndWatch(const std::shared_ptr<Endpoint>& endpoint, HostRecordTable ledger,
           const JobConfig& config);

  /// Watches the voters of that seating. Returns at once.
  void follow(const RankAssignment& assignment);
  /// Waits until the end of this process could be proven, or for the endpoint's patience.
  void wait_until_watched();
  /// Call it before anyone can learn of the vote.
  void publish(const VoteRecord& record);
  /// See PaxosNetwork::ask_who_ended.
  std::map<int, VoteRecord> ask_who_ended(std::set<int> witnesses);
  /// This process must cast no vote afterwards.
  void close();

 private:
  std::map<int, VoteRecord> known_here();

  int process_;
  Duration patience_;
  std::vector<int> on_this_host_;
  HostRecordTable ledger_;
  Lifelines lifelines_;
  TreeQuery paxos_query_;
};

}  // namespace rankmesh::detail
