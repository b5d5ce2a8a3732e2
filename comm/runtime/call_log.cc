#include "rankmesh/comm/runtime/call_log.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace rankmesh::detail {

void CallLog::add(const std::shared_ptr<Record>& call, Primitive::Kind kind) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(last_id_, call->id) == call->id) return;
  // Calls that agree can still be launched in ways that do not, such as a list against a tensor.
  const Primitive::Kind step = kind == Primitive::Kind::kRecv ? Primitive::Kind::kSend : kind;
  entries_.emplace_back(call->digest.value().with(static_cast<int>(step)), call);
  if (kind != Primitive::Kind::kBarrier) end_of_values_ = agreed_ + std::ssize(entries_);
}

std::int64_t CallLog::size() {
  const std::scoped_lock lock(mutex_);
  return agreed_ + std::ssize(entries_);
}

std::int64_t CallLog::agreed() {
  const std::scoped_lock lock(mutex_);
  return agreed_;
}

std::shared_ptr<const Record> CallLog::at(std::int64_t position) {
  const std::scoped_lock lock(mutex_);
  const std::int64_t index = position - agreed_;
  return index >= 0 && index < std::ssize(entries_) ? entries_[index].call : nullptr;
}

std::pair<std::int64_t, std::vector<Digest>> CallLog::read_from(std::int64_t position) {
  const std::scoped_lock lock(mutex_);
  last_read_ = Deadline::Clock::now();
  const std::int64_t first = std::clamp(position, agreed_, agreed_ + std::ssize(entries_));
  const auto wanted = std::span(entries_).subspan(first - agreed_);
  std::vector<Digest> digests(wanted.size());
  std::ranges::transform(wanted, digests.begin(), &Entry::digest);
  return {first, std::move(digests)};
}

void CallLog::note_agreed(std::int64_t count) {
  std::vector<Entry> agreed;  // They are freed after the lock, which a launch needs.
  const std::scoped_lock lock(mutex_);
  const auto end =
      entries_.begin() + std::clamp<std::int64_t>(count - agreed_, 0, std::ssize(entries_));
  agreed.assign(std::make_move_iterator(entries_.begin()), std::make_move_iterator(end));
  entries_.erase(entries_.begin(), end);
  agreed_ += std::ssize(agreed);
}

// The first member's rounds serve all members. So the others wait longer, and ask only if the first
// has not made the call.
bool CallLog::is_overdue() {
  const Duration period(place.index == 0 ? 150 : 350);
  const std::scoped_lock lock(mutex_);
  const auto now = Deadline::Clock::now();
  if (entries_.empty() || now - std::max(last_read_, entries_.front().call->started()) < period)
    return false;
  last_read_ = now;
  return true;
}

bool CallLog::needs_round() {
  const std::scoped_lock lock(mutex_);
  return end_of_values_ > std::max(agreed_, covered_);
}

std::int64_t CallLog::finished() {
  const std::scoped_lock lock(mutex_);
  std::int64_t count = std::max(agreed_, covered_);
  while (count < agreed_ + std::ssize(entries_) && !entries_[count - agreed_].call->is_open())
    ++count;
  return count;
}

void CallLog::note_round_after(std::int64_t finished) {
  const std::scoped_lock lock(mutex_);
  covered_ = std::max(covered_, finished);
}

bool CallLog::has_open_calls() {
  const std::scoped_lock lock(mutex_);
  return end_of_values_ > agreed_;
}

}  // namespace rankmesh::detail
