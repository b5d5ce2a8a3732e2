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

/// Returns the acceptors that `process` watches, whichever host they are on. They also watch it. In
/// a job of up to 17 processes, these are all the others. In a larger job there are 8, evenly
/// spaced, so that any consecutive ninth of the acceptors together watch all the rest.
std::set<int> watched_by(int process, const std::set<int>& acceptors);

/// Collects proof that processes have ended, together with the last vote of each. A minority of the
/// acceptors needs that proof before it may regroup. For processes on the same host, the proof
/// comes from the host's shared records. For the others that this process watches, it comes from
/// Lifelines.
class EndWatch {
 public:
  /// Listens on `endpoint`, which must be stopped before this object is closed or destroyed.
  EndWatch(const std::shared_ptr<Endpoint>& endpoint, HostRecordTable host_records,
           const JobConfig& config);

  /// Starts watching the acceptors of this rank assignment, and returns at once.
  void follow(const RankAssignment& assignment);
  /// Waits until other processes would be able to prove that this one has ended. It gives up after
  /// the time for which a peer may stay silent.
  void wait_until_watched();
  /// Leaves the record where it can be read after this process has ended. Call it before any other
  /// process can learn of the vote.
  void publish(const VoteRecord& record);
  /// Implements PaxosNetwork::ask_who_ended.
  std::map<int, VoteRecord> ask_who_ended(std::set<int> witnesses);
  /// Makes this process count as ended. It must not vote afterwards.
  void close();

 private:
  std::map<int, VoteRecord> ends_known_here();

  int process_;
  Duration patience_;
  std::vector<int> on_this_host_;
  HostRecordTable host_records_;
  Lifelines lifelines_;
  TreeQuery who_ended_query_;
};

}  // namespace rankmesh::detail
