#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "rankmesh/groups/recovery/acceptor.h"

namespace rankmesh::detail {

/// How a process reaches the other acceptors.
struct PaxosNetwork {
  /// Returns once each of them has voted or is found absent.
  std::function<VoteTally(const std::set<int>& processes, const PaxosMessage&)> ask;
  /// How long a process may be silent. The pauses of the protocol are fractions of it.
  Duration silence_limit;
  bool silence_is_final = false;  ///< so there is no point in waiting for a quorum
  /// The last records of the processes for whose end any of these `witnesses` has proof.
  std::function<std::map<int, VoteRecord>(const std::set<int>& witnesses)> ask_who_ended;
};

/// Why a rank wants the next generation.
struct RegroupRequest {
  RegroupIntent intent;
  Verdict reason;
  Duration timeout;  ///< for ranks that are alive to come
  /// A call has failed. Otherwise the other ranks get a moment to finish theirs, and come.
  bool is_urgent = false;
};

/// One process's part in deciding on assignments. Any rank that waits for a decision may lead the
/// others to it, and the lower ones try first.
class Proposer {
 public:
  Proposer(const JobConfig& config, Acceptor& acceptor, PaxosNetwork network)
      : config_(config), acceptor_(acceptor), network_(std::move(network)) {}

  /// The next decision, which may be without this process. Throws RecoveryError, or AbortedError
  /// once the acceptor leaves.
  RankAssignment decide(const RegroupRequest& request);
  /// For a spare: the assignment that makes it a rank. Nothing, once the job has ended or gone on
  /// without it. Throws PeerError if half the ranks are silent, and none works, for the spec's
  /// timeout.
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
  /// Nothing, if another proposer or a decision has overtaken the message.
  std::optional<VoteTally> ask_all(const PaxosMessage& message, const VoteTally& before);
  /// Returns false if one of those who have ended had promised a higher ballot.
  bool add_proof_of_ends(const PaxosMessage& message, VoteTally& tally);
  /// Logs who answered `message`, unless the last line said the same.
  void log_phase(const PaxosMessage& message, const VoteTally& tally);

  const JobConfig& config_;
  Acceptor& acceptor_;
  PaxosNetwork network_;
  std::string last_logged_;
};

}  // namespace rankmesh::detail
