#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "rankmesh/groups/recovery/voter.h"

namespace rankmesh::detail {

/// How a process reaches the other voters.
struct Network {
  /// Returns once each of them has voted or is found absent.
  std::function<Poll(const std::set<int>& processes, const Motion&)> ask;
  /// How long a process may be silent. The pauses of the protocol are fractions of it.
  Duration patience;
  bool silence_is_final = false;  ///< so there is no point in waiting for a quorum
  /// The last records of the processes for whose end any of these `witnesses` has proof.
  std::function<std::map<int, VoteRecord>(const std::set<int>& witnesses)> ask_who_ended;
};

/// Why a rank wants the next generation.
struct Plea {
  Wish wish;
  Verdict reason;
  Duration timeout;  ///< for ranks that are alive to come
  /// A call has failed. Otherwise the other ranks get a moment to finish theirs, and come.
  bool is_urgent = false;
};

/// One process's part in deciding on seatings. Any rank that waits for a decision may lead the
/// others to it, and the lower ones try first.
class Council {
 public:
  Council(const Charter& charter, Voter& voter, Network network)
      : charter_(charter), voter_(voter), network_(std::move(network)) {}

  /// The next decision, which may be without this process. Throws RecoveryError, or AbortedError
  /// once the voter leaves.
  Seating decide(const Plea& plea);
  /// For a spare: the seating that makes it a rank. Nothing, once the job has ended or gone on
  /// without it. Throws PeerError if half the ranks are silent, and none works, for the spec's
  /// timeout.
  std::optional<Seating> wait_for_seat();

 private:
  Poll put(const Motion& motion, std::set<int> processes);
  [[nodiscard]] int rank_in(const Voter::View& view) const;
  [[nodiscard]] Deadline::Clock::duration turn_to_lead(const Voter::View& view) const;
  bool leaves_it_to_another(const Voter::View& view);
  bool is_waiting(int process, const Voter::View& view);
  void lead(const Voter::View& view, const Plea& plea);
  std::optional<Poll> assemble(Motion& prepare, const Plea& plea);
  /// Nothing, if another leader or a decision has overtaken the motion.
  std::optional<Poll> put_to_all(const Motion& motion, const Poll& before);
  /// Returns false if one of those who have ended had promised a higher ballot.
  bool add_proof_of_ends(const Motion& motion, Poll& poll);

  const Charter& charter_;
  Voter& voter_;
  Network network_;
};

}  // namespace rankmesh::detail
