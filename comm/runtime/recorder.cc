#include "rankmesh/comm/runtime/recorder.h"

#include <array>
#include <ranges>
#include <set>

#include <fmt/format.h>

namespace rankmesh::detail {
namespace {

constexpr std::size_t kCacheLine = 64;

/// Returns the name of the call's stream on this rank or, with `at_peer`, on the other ranks.
std::string stream_of(const Record& record, bool at_peer = false) {
  const GroupInfo& group = *record.group;
  if (!record.route) return group.name;
  const auto [peer, direction, tag] = *record.route;
  if (peer == kAnyPeer)
    return fmt::format("{} {} any {}", group.name, at_peer ? "to" : "from", tag);
  return fmt::format("{} {} {} {}", group.name,
                     (direction == Transfer::Direction::kSend) != at_peer ? "to" : "from",
                     group.ranks[at_peer ? group.rank : peer].value(), tag);
}

bool is_awaited(const Record& record) {
  return record.on_device || record.awaited || record.waiters > 0;
}

RankStatus::OpenCall as_open_call(const Record& record) {
  using Kind = RankStatus::OpenCall::Kind;
  const Operation operation = record.operation();
  return {.id = record.id,
          .kind = operation == Operation::kCall ? Kind::kRemoteCall
                  : record.route                ? Kind::kTransfer
                                                : Kind::kCollective,
          .group = record.group->name,
          .stream = stream_of(record),
          .peer_stream = stream_of(record, /*at_peer=*/true),
          .sequence = record.sequence,
          .name = record.name(),
          .signature = is_upkeep(operation) ? "" : record.signature.to_string(),
          .others = record.others(),
          .awaited = is_awaited(record),
          .gpu_is_behind = record.gpu_is_behind};
}

}  // namespace

bool took_part_in(const RankStatus& peer, const Record& record) {
  const auto stream = peer.streams.find(stream_of(record, /*at_peer=*/true));
  // A status does not list the streams that have a tag. For those, we assume that a peer which
  // closed without a failure had done its part.
  const bool has_entered = stream != peer.streams.end() ? stream->second.entered >= record.sequence
                                                        : record.route && record.route->tag > 0;
  return has_entered && !peer.failed_groups.contains(record.group->name);
}

void Recorder::add(const std::shared_ptr<Record>& record) {
  const std::scoped_lock lock(mutex_);
  Stream& stream = streams_[record->group->name][record->route];
  if (stream.started == 0) ledger_.open(record->group);
  record->id = ++last_id_;
  record->sequence = stream.started + 1;
  if (open_.size() == open_.capacity()) {
    std::erase_if(open_, std::not_fn(&Record::is_open));
    open_.reserve(2 * open_.size());
  }
  open_.push_back(record);
  if (is_upkeep(record->operation())) return;
  ++stream.started;
  if (!record->route || record->route->tag <= 0) stream.last = record;
  if (ring_.size() == kTraceLength) {
    ledger_.add(*ring_.front());
    ring_.pop_front();
    // Prefetch the record that the next call will read and free, since it has long left the cache.
    const auto* oldest = reinterpret_cast<const char*>(ring_.front().get());
    for (std::size_t i = 0; i < sizeof(Record); i += kCacheLine) __builtin_prefetch(oldest + i, 1);
  }
  ring_.push_back(record);
}

void Recorder::note_failure(const GroupInfo& group, const std::string& call,
                            const Verdict& verdict) {
  const std::scoped_lock lock(mutex_);
  // A failure is no longer the first once its group has been closed.
  const bool is_first = !own_status_.failure || own_status_.failed_groups.empty();
  own_status_.failed_groups.insert(group.name);
  if (is_first && !call.empty())
    own_status_.failure = {call, {verdict.cause, verdict.culprits, "", verdict.finding}};
}

void Recorder::note_closing(bool after_failure) {
  const std::scoped_lock lock(mutex_);
  own_status_.closed_after_failure = after_failure;
  own_status_.closed = true;
}

void Recorder::note_generation(int generation) {
  const std::scoped_lock lock(mutex_);
  own_status_ = {.generation = generation};
  generation_began_ = Deadline::Clock::now();
  streams_.clear();
}

Verdict Recorder::first_verdict() const {
  const std::scoped_lock lock(mutex_);
  return own_status_.failure ? own_status_.failure->verdict : Verdict();
}

void Recorder::forget(const std::string& group) {
  const std::scoped_lock lock(mutex_);
  own_status_.failed_groups.erase(group);
  streams_.erase(group);
  reset_at_.erase(group);
  ledger_.forget(group);
}

std::vector<TraceEntry> Recorder::trace(const GroupInfo* group) const {
  const std::scoped_lock lock(mutex_);
  std::vector<TraceEntry> entries;
  for (const auto& record : ring_) {
    if (group != nullptr && record->group.get() != group) continue;
    const auto reset = reset_at_.find(record->group->name);
    if (reset == reset_at_.end() || record->id > reset->second)
      entries.push_back(record->as_entry());
  }
  return entries;
}

DeviceCalls Recorder::calls_on_device() const {
  const std::scoped_lock lock(mutex_);
  auto found = ring_ | std::views::filter(&Record::on_device);
  return {found.begin(), found.end()};
}

void Recorder::reset(const GroupInfo& group) {
  const std::scoped_lock lock(mutex_);
  reset_at_[group.name] = last_id_;
}

RankStatus Recorder::status() const {
  // A host can run thousands of calls ahead of its GPU, and only the first few can be the cause.
  constexpr std::size_t kMostUnwaited = 32;
  const std::scoped_lock lock(mutex_);
  RankStatus status = own_status_;
  const Record* latest = ring_.empty() ? nullptr : ring_.back().get();
  for (const auto& [route, stream] : streams_ | std::views::values | std::views::join) {
    const std::shared_ptr<Record>& last = stream.last;
    if (!last) continue;
    status.streams[stream_of(*last)] = {last->sequence, last->signature.to_string()};
    if (latest == nullptr || latest->id < last->id) latest = last.get();
  }
  if (latest != nullptr) status.last_call = latest->name();

  std::map<std::string, std::int64_t> first_in_stream;
  std::int64_t first_on_device = 0;
  for (const auto& record : open_ | std::views::filter(&Record::is_open)) {
    const auto [first, is_first] = first_in_stream.emplace(stream_of(*record), record->id);
    const bool is_waited_for = record->waiters > 0 || record->awaited;
    if (!is_first && !is_waited_for && status.calls.size() >= kMostUnwaited) continue;
    RankStatus::OpenCall& call = status.calls.emplace_back(as_open_call(*record));
    if (record->on_device) call.behind = first_on_device;
    if (record->on_device && first_on_device == 0) first_on_device = record->id;
    if (!is_first && record->operation() != Operation::kCall) call.behind = first->second;
  }
  return status;
}

Recorder::Activity Recorder::activity() const {
  const std::scoped_lock lock(mutex_);
  std::set<std::pair<const GroupInfo*, std::optional<Route>>> streams;
  Activity activity;
  for (const auto& record : open_ | std::views::filter(&Record::is_open)) {
    activity.waiting_threads += record->waiters;
    if (!streams.emplace(record->group.get(), record->route).second || record->is_parked) continue;
    ++activity.busy_streams;
    const bool receives = record->route && record->route->direction == Transfer::Direction::kRecv;
    if (receives && !is_awaited(*record)) ++activity.standing_receives;
  }
  return activity;
}

std::optional<Recorder::Wait> Recorder::longest_wait() const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      open_, [](const auto& record) { return record->is_open() && is_awaited(*record); });
  if (found == open_.end()) return std::nullopt;
  const Record& call = **found;
  // The longest call is ignored, since it may have included connecting or an earlier stall.
  std::array<Deadline::Clock::duration, 2> longest{};
  for (const auto& record : ring_) {
    if (record->group != call.group || record->route != call.route || record->is_open()) continue;
    longest[1] = std::max(longest[1], record->ended() - record->started());
    if (longest[1] > longest[0]) std::swap(longest[0], longest[1]);
  }
  return Wait{call.id,
              fmt::format("{}.{} #{}", call.group->name, name_of(call.operation()), call.sequence),
              std::chrono::floor<Duration>(call.deadline.elapsed()),
              std::chrono::ceil<Duration>(longest[1])};
}

Recorder::History Recorder::history() const {
  const std::scoped_lock lock(mutex_);
  return {{ring_.begin(), ring_.end()}, generation_began_};
}

WaitLedger Recorder::ledger() const {
  std::unique_lock lock(mutex_);
  WaitLedger ledger = ledger_;
  const std::vector recent(ring_.begin(), ring_.end());
  lock.unlock();
  for (const auto& record : recent) ledger.add(*record);
  return ledger;
}

bool Recorder::time_devices_for(Duration span) {
  const auto now = Deadline::Clock::now();
  return timing_until_.exchange(now + span) <= now;
}

}  // namespace rankmesh::detail
