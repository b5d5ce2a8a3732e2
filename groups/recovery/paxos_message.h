#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "rankmesh/control/connection.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/groups/recovery/rank_assignment.h"

/// What processes say to one another as they decide on the next assignment. That is one round of
/// Paxos, so at most one assignment follows each, whoever dies, freezes or is cut off meanwhile.
namespace rankmesh::detail {

struct Ballot {
  int round = 0;
  int proposer = -1;

  /// Of two that begin together, the lower process goes on.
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

struct PaxosMessage {
  enum class Kind : std::uint8_t { kQuery, kPrepare, kAccept, kGiveUp };

  Kind kind = Kind::kQuery;
  RankAssignment
      in_force;  ///< An acceptor that is behind adopts it, which is how a decision spreads.
  Ballot ballot;
  std::optional<RankAssignment> proposal;  ///< to accept
  /// To prepare: why the ranks are to be released from their calls. To give up: why.
  std::optional<Verdict> reason;

  auto fields() { return std::tie(kind, in_force, ballot, proposal, reason); }
};

/// What a rank that has called regroup or shrink asks for, and what it offers.
struct RegroupIntent {
  std::string axis;  ///< to shrink; empty to regroup
  bool finds_store_lost = false;
  std::uint16_t store_port = 0;  ///< at which it could host the store

  auto fields() { return std::tie(axis, finds_store_lost, store_port); }
};

struct Vote {
  std::optional<RankAssignment>
      newer;  ///< than the message's; the ballots are then for the one after
  Ballot promised;
  Ballot accepted_in;
  std::optional<RankAssignment> accepted;
  std::optional<RegroupIntent> intent;  ///< while it waits for a decision
  bool is_overdue = false;              ///< it has waited for the whole timeout
  bool is_leaving = false;

  auto fields() {
    return std::tie(newer, promised, accepted_in, accepted, intent, is_overdue, is_leaving);
  }
};

/// How far an acceptor has committed itself. Others can still read it after its process has ended.
struct VoteRecord {
  int serial = 0;  ///< of the assignment in force when it last voted
  Ballot promised;
  Ballot accepted_in;

  bool operator==(const VoteRecord&) const = default;
  auto fields() { return std::tie(serial, promised, accepted_in); }
};

/// What came of a message, by process.
struct VoteTally {
  std::map<int, Vote> votes;
  std::map<int, PeerState> absent;
  /// The last records of those absent acceptors whose end is proven. Only a minority asks for them.
  std::map<int, VoteRecord> ended;
};

}  // namespace rankmesh::detail

MSGPACK_ADD_ENUM(rankmesh::detail::PaxosMessage::Kind);
