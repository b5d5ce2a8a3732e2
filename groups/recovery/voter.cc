#include "rankmesh/groups/recovery/voter.h"

#include <algorithm>
#include <utility>

namespace rankmesh::detail {

Vote Voter::answer(const Motion& motion) {
  std::unique_lock lock(mutex_);
  bool alarmed = adopt(motion.in_force);
  const bool is_current = motion.in_force.serial == in_force_.serial;
  if (is_current && motion.kind != Motion::Kind::kQuery && motion.ballot >= promised_)
    alarmed |= follow(motion);

  Vote vote{.promised = promised_,
            .accepted_in = accepted_in_,
            .accepted = accepted_,
            .is_leaving = is_leaving_};
  if (!is_current) vote.newer = in_force_;
  // One that has yet to take a decision is waiting for that one, and not for the next.
  if (attending_ && !has_news()) {
    vote.wish = attending_->first;
    vote.is_overdue = attending_->second.expired();
  }
  lock.unlock();
  if (alarmed) on_alarm_();
  return vote;
}

void Voter::learn(const Vote& vote, const Seating& asked_in) {
  const Seating& theirs = vote.newer ? *vote.newer : asked_in;
  std::unique_lock lock(mutex_);
  const bool alarmed = adopt(theirs);
  if (theirs.serial == in_force_.serial) promised_ = std::max(promised_, vote.promised);
  lock.unlock();
  if (alarmed) on_alarm_();
}

std::optional<Verdict> Voter::alarm(int generation) const {
  const std::scoped_lock lock(mutex_);
  if (generation == in_force_.generation) return alarm_;
  if (!in_force_.rank_of(process)) return left_behind();
  return Verdict{.text = "the ranks have agreed on the next generation"};
}

VoteRecord Voter::record() const {
  const std::scoped_lock lock(mutex_);
  return record_;
}

void Voter::leave() {
  const std::scoped_lock lock(mutex_);
  is_leaving_ = true;
  changed_.notify_all();
}

void Voter::attend(const Wish& wish, const Deadline& deadline) {
  const std::scoped_lock lock(mutex_);
  attending_.emplace(wish, deadline);
}

void Voter::withdraw() {
  const std::scoped_lock lock(mutex_);
  attending_.reset();
  given_up_.reset();
}

bool Voter::wait(Deadline::Clock::duration longest) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, longest, [&] { return has_news(); });
}

std::optional<Seating> Voter::take() {
  const std::scoped_lock lock(mutex_);
  if (!has_news()) return std::nullopt;
  attending_.reset();
  if (is_leaving_) throw AbortedError("cannot regroup: the collection is closed");
  if (std::exchange(taken_, in_force_.serial) < in_force_.serial) return in_force_;
  throw RecoveryError(given_up_.value().text, given_up_.value());
}

Voter::View Voter::view() const {
  const std::scoped_lock lock(mutex_);
  return {in_force_, promised_, motions_};
}

bool Voter::adopt(const Seating& seating) {
  if (seating.serial <= in_force_.serial) return false;
  if (seating.generation > in_force_.generation) alarm_.reset();
  if (!alarm_) alarm_ = seating.refusal;
  in_force_ = seating;
  promised_ = accepted_in_ = {};
  accepted_.reset();
  changed_.notify_all();
  return true;
}

bool Voter::follow(const Motion& motion) {
  const bool accepts = motion.kind == Motion::Kind::kAccept;
  const VoteRecord record{in_force_.serial, motion.ballot, accepts ? motion.ballot : accepted_in_};
  if (publish_ && record != record_) publish_(record);
  record_ = record;
  promised_ = motion.ballot;
  ++motions_;
  if (accepts) {
    accepted_in_ = motion.ballot;
    accepted_ = motion.proposal;
  }
  if (motion.kind == Motion::Kind::kGiveUp && attending_) {
    given_up_ = motion.reason;
    changed_.notify_all();
  }
  if (alarm_ || !motion.reason) return false;
  alarm_ = motion.reason;
  return true;
}

bool Voter::has_news() const {
  return taken_ < in_force_.serial || given_up_ || is_leaving_;
}

}  // namespace rankmesh::detail
