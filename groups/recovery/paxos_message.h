#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "rankmesh/control/connection.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/groups/recovery/rank_assignment.h"

/// The messages with which the processes decide on the next RankAssignment. Each decision is one
/// instance of Paxos. So at most one assignment follows each, whichever processes die, freeze or
/// are cut off meanwhile.
namespace rankmesh::detail {

/// Identifies one proposer's try at a decision. A higher ballot overtakes a lower one.
struct Ballot {
  int round = 0;
  int proposer = -1;

  /// Within one round the lower process has the higher ballot, so it wins if two begin together.
  auto operator<=>(const Ballot& other) const {
    return std::pair(round, other.proposer) <=> std::pair(other.round, proposer);
  }
  bool operator==(const Ballot&) const = default;
  /// Returns "ROUND.PROPOSER", for the log.
  [[nodiscard]] std::string to_string() const {
    return std::to_string(round) + "." + std::to_string(proposer);
  }
  auto fields() { return std::tie(round, proposer); }
};

/// What a proposer sends to the acceptors. A kQuery only asks for their state. A kGiveUp tells
/// those that are waiting that no quorum could be found.
struct PaxosMessage {
  enum class Kind : std::uint8_t { kQuery, kPrepare, kAccept, kGiveUp };

  Kind kind = Kind::kQuery;
  /// The latest decision that the sender knows. An acceptor that is behind adopts it, which is how
  /// a decision spreads.
  RankAssignment in_force;
  Ballot ballot;
  std::optional<RankAssignment> proposal;  ///< Set in a kAccept.
  /// In a kPrepare, why the ranks' calls are to fail, which sets their alarms. In a kGiveUp, why
  /// the proposer gave up.
  std::optional<Verdict> reason;

  auto fields() { return std::tie(kind, in_force, ballot, proposal, reason); }
};

/// What a rank that has called regroup or shrink asks for, and what it offers.
struct RegroupIntent {
  std::string axis;  ///< The axis to shrink, or empty to regroup.
  bool finds_store_lost = false;
  std::uint16_t store_port = 0;  ///< The port at which this process could host a new store.

  auto fields() { return std::tie(axis, finds_store_lost, store_port); }
};

/// An acceptor's answer to any PaxosMessage.
struct Vote {
  /// Set if the acceptor knows a later decision than the message's. The ballots below then belong
  /// to the decision after that one.
  std::optional<RankAssignment> newer;
  Ballot promised;
  Ballot accepted_in;
  std::optional<RankAssignment> accepted;
  /// Set while the process waits for a decision.
  std::optional<RegroupIntent> intent;
  bool is_overdue = false;  ///< It has waited for the whole timeout.
  bool is_leaving = false;

  auto fields() {
    return std::tie(newer, promised, accepted_in, accepted, intent, is_overdue, is_leaving);
  }
};

/// How far an acceptor has committed itself. Other processes can still read it after the acceptor's
/// process has ended.
struct VoteRecord {
  int serial = 0;  ///< The serial of the assignment in force when it last voted.
  Ballot promised;
  Ballot accepted_in;

  bool operator==(const VoteRecord&) const = default;
  auto fields() { return std::tie(serial, promised, accepted_in); }
};

/// The answers to one message, by process.
struct VoteTally {
  std::map<int, Vote> votes;
  std::map<int, PeerState> absent;
  /// The last records of those absent acceptors that are proven to have ended. It is filled in only
  /// if the votes are no majority.
  std::map<int, VoteRecord> ended;
};

}  // namespace rankmesh::detail

MSGPACK_ADD_ENUM(rankmesh::detail::PaxosMessage::Kind);
