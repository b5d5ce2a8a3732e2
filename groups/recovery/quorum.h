#pragma once

#include "rankmesh/groups/recovery/paxos_message.h"

/// Says which sets of acceptors are a quorum, and so may decide for all.
///
/// A *majority* is a quorum: more than half, or exactly half with the lowest process. Any two
/// majorities overlap.
///
/// A minority is one only if it has proof that every other acceptor has ended, together with each
/// one's last VoteRecord, and if none of those records shows something that the minority has not
/// heard of: a later assignment, a promise to a higher ballot, or the acceptance of a higher ballot
/// than any that the minority has accepted. That a process has ended is not enough, since it may
/// have gone on without this rank first. An acceptor publishes its record before it casts a vote,
/// so the last record covers every vote that it cast.
///
/// This keeps Paxos's invariant. Say that an assignment was chosen in ballot b, by the acceptance
/// of a quorum A, and that a quorum P promises a higher ballot. Then P must hold a vote that was
/// accepted in b or later, so that its proposer proposes the same assignment.
///  - If A and P share an acceptor, as two majorities always do, then that acceptor accepted in b
///  before
///    it promised.
///  - Otherwise, if P is a minority, it has the records of all of A. They show an acceptance in b
///    or later, so P is a quorum only if one of its own has accepted a ballot at least as high.
///  - Otherwise A is a minority, and has the last records of all of P. They show the promise of the
///    higher ballot, so A was no quorum.
namespace rankmesh::detail {

bool has_majority(const VoteTally& tally);
/// Returns whether there is proof that every absent acceptor has ended.
bool all_absent_have_ended(const VoteTally& tally);
/// Returns whether the acceptors that voted for `message` may decide for all.
bool has_quorum(const VoteTally& tally, const PaxosMessage& message);

}  // namespace rankmesh::detail
