#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "rankmesh/groups/recovery/acceptor.h"

namespace rankmesh::detail {

/// How a process reaches the other acceptors.
struct PaxosNetwork {
  /// Sends the message to the processes, and returns once each has voted or has been found absent.
  std::function<VoteTally(const std::set<int>& processes, const PaxosMessage&)> ask;
  /// How long a process may be silent before it counts as absent. The protocol's pauses are
  /// fractions of it.
  Duration silence_limit;
  /// Says that a silent process never comes back, so there is no point in waiting for a quorum.
  bool silence_is_final = false;
  /// Returns the last record of each process that any of the `witnesses` can prove to have ended.
  std::function<std::map<int, VoteRecord>(const std::set<int>& witnesses)> ask_who_ended;
};

/// Why a rank wants the next generation.
struct RegroupRequest {
  RegroupIntent intent;
  Verdict reason;
  Duration timeout;  ///< How long to wait for live ranks to call regroup or shrink too.
  /// Says that a call has failed, so the other ranks' calls are failed at once. Otherwise those
  /// ranks get a moment to finish their calls and to join by themselves.
  bool is_urgent = false;
};

/// The Paxos proposer of one process. Any rank that waits for a decision may run a ballot, and
/// lower ranks try first. Only one thread of a process may use a Proposer at a time, and `config`
/// and `acceptor` must outlive it.
class Proposer {
 public:
  Proposer(const JobConfig& config, Acceptor& acceptor, PaxosNetwork network)
      : config_(config), acceptor_(acceptor), network_(std::move(network)) {}

  /// Blocks until the next decision, and returns it. The decision may leave this process out.
  /// Throws RecoveryError if the job cannot go on, and AbortedError if Acceptor::leave() is called.
  RankAssignment decide(const RegroupRequest& request);
  /// Blocks a spare until an assignment makes it a rank, and returns that assignment. Returns
  /// nothing once the job has ended or has gone on without this spare. Throws PeerError if, for the
  /// spec's timeout, at least half the ranks are silent and none is known to be working.
  std::optional<RankAssignment> wait_for_rank();

 private:
  /// Does the work of decide(), which adds the log.
  RankAssignment wait_for_decision(const RegroupRequest& request);
  VoteTally ask(const PaxosMessage& message, std::set<int> processes);
  [[nodiscard]] int rank_in(const Acceptor::View& view) const;
  [[nodiscard]] Deadline::Clock::duration delay_before_proposing(const Acceptor::View& view) const;
  bool defers_to_another(const Acceptor::View& view);
  bool is_waiting(int process, const Acceptor::View& view);
  void run_ballot(const Acceptor::View& view, const RegroupRequest& request);
  std::optional<VoteTally> gather_promises(PaxosMessage& prepare, const RegroupRequest& request);
  /// Asks all acceptors. Returns nothing if a higher ballot or a decision has overtaken the
  /// message.
  std::optional<VoteTally> ask_all(const PaxosMessage& message, const VoteTally& before);
  /// Fills in `tally.ended`. Returns false if a process that has ended had promised a higher
  /// ballot.
  bool add_proof_of_ends(const PaxosMessage& message, VoteTally& tally);
  /// Logs who answered `message`, unless the last line said the same.
  void log_phase(const PaxosMessage& message, const VoteTally& tally);

  const JobConfig& config_;
  Acceptor& acceptor_;
  PaxosNetwork network_;
  std::string last_logged_;
};

}  // namespace rankmesh::detail
