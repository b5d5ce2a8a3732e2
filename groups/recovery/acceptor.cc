#include "rankmesh/groups/recovery/acceptor.h"

#include <algorithm>
#include <utility>

#include "rankmesh/control/log.h"

namespace rankmesh::detail {

Vote Acceptor::answer(const PaxosMessage& message) {
  std::unique_lock lock(mutex_);
  bool alarmed = adopt(message.in_force);
  const bool is_current = message.in_force.serial == in_force_.serial;
  if (is_current && message.kind != PaxosMessage::Kind::kQuery && message.ballot >= promised_)
    alarmed |= vote_for(message);

  Vote vote{.promised = promised_,
            .accepted_in = accepted_in_,
            .accepted = accepted_,
            .is_leaving = is_leaving_};
  if (!is_current) vote.newer = in_force_;
  // A process that has not yet taken the last decision is waiting for that one, so it must not
  // count as waiting for the next.
  if (waiting_ && !has_news()) {
    vote.intent = waiting_->first;
    vote.is_overdue = waiting_->second.expired();
  }
  lock.unlock();
  if (alarmed) on_alarm_();
  return vote;
}

void Acceptor::learn(const Vote& vote, const RankAssignment& asked_in) {
  const RankAssignment& theirs = vote.newer ? *vote.newer : asked_in;
  std::unique_lock lock(mutex_);
  const bool alarmed = adopt(theirs);
  if (theirs.serial == in_force_.serial) promised_ = std::max(promised_, vote.promised);
  lock.unlock();
  if (alarmed) on_alarm_();
}

std::optional<Verdict> Acceptor::alarm(int generation) const {
  const std::scoped_lock lock(mutex_);
  if (generation == in_force_.generation) return alarm_;
  if (!in_force_.rank_of(process)) return replaced_verdict();
  return Verdict{.text = "the ranks have agreed on the next generation"};
}

VoteRecord Acceptor::record() const {
  const std::scoped_lock lock(mutex_);
  return record_;
}

void Acceptor::leave() {
  const std::scoped_lock lock(mutex_);
  is_leaving_ = true;
  changed_.notify_all();
}

void Acceptor::start_waiting(const RegroupIntent& intent, const Deadline& deadline) {
  const std::scoped_lock lock(mutex_);
  waiting_.emplace(intent, deadline);
}

void Acceptor::stop_waiting() {
  const std::scoped_lock lock(mutex_);
  waiting_.reset();
  given_up_.reset();
}

bool Acceptor::wait(Deadline::Clock::duration longest) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, longest, [&] { return has_news(); });
}

std::optional<RankAssignment> Acceptor::take_decision() {
  const std::scoped_lock lock(mutex_);
  if (!has_news()) return std::nullopt;
  waiting_.reset();
  if (is_leaving_) throw AbortedError("cannot regroup: the collection is closed");
  if (std::exchange(taken_, in_force_.serial) < in_force_.serial) return in_force_;
  throw RecoveryError(given_up_.value().text, given_up_.value());
}

Acceptor::View Acceptor::view() const {
  const std::scoped_lock lock(mutex_);
  return {in_force_, promised_, messages_};
}

bool Acceptor::adopt(const RankAssignment& assignment) {
  if (assignment.serial <= in_force_.serial) return false;
  if (assignment.generation > in_force_.generation) alarm_.reset();
  if (!alarm_) alarm_ = assignment.refusal;
  in_force_ = assignment;
  promised_ = accepted_in_ = {};
  accepted_.reset();
  changed_.notify_all();
  return true;
}

bool Acceptor::vote_for(const PaxosMessage& message) {
  const bool accepts = message.kind == PaxosMessage::Kind::kAccept;
  const VoteRecord record{in_force_.serial, message.ballot,
                          accepts ? message.ballot : accepted_in_};
  if (publish_ && record != record_) publish_(record);
  if (record != record_)
    log_debug("process {} {} ballot {}", process, accepts ? "accepts" : "promises",
              message.ballot.to_string());
  record_ = record;
  promised_ = message.ballot;
  ++messages_;
  if (accepts) {
    accepted_in_ = message.ballot;
    accepted_ = message.proposal;
  }
  if (message.kind == PaxosMessage::Kind::kGiveUp && waiting_) {
    given_up_ = message.reason;
    changed_.notify_all();
  }
  if (alarm_ || !message.reason) return false;
  alarm_ = message.reason;
  return true;
}

bool Acceptor::has_news() const {
  return taken_ < in_force_.serial || given_up_ || is_leaving_;
}

}  // namespace rankmesh::detail
