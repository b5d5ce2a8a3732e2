#include "rankmesh/comm/trace/recorder.h"

#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/core/outline.h"

namespace rankmesh::detail {
namespace {

using Direction = Transfer::Direction;

std::string stream_name(const std::string& group, GlobalRank peer, bool sending, int tag) {
  return fmt::format("{} {} {} {}", group, sending ? "to" : "from", peer.value(), tag);
}

std::vector<TraceEntry::Tensor> traced(const Outline::List& tensors) {
  std::vector<TraceEntry::Tensor> list;
  for (const Outline::Tensor& tensor : tensors)
    list.push_back({tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}});
  return list;
}

}  // namespace

struct Recorder::Record {
  Record(std::shared_ptr<const GroupInfo> group, const Call& call)
      : group(std::move(group)),
        outline(call, kTracedTensors),
        route(call.route),
        on_device(call.on_device) {}

  std::shared_ptr<const GroupInfo> group;
  Outline outline;
  std::optional<Route> route;
  bool on_device;
  std::int64_t id = 0;
  std::int64_t sequence = 0;
  std::optional<Deadline::Clock::time_point> started;  ///< if it is timed
  std::atomic<int> waiters = 0;
  std::atomic<bool> awaited = false;

  // Guarded by the recorder's mutex.
  TraceEntry::State state = TraceEntry::State::kStarted;
  std::optional<std::chrono::nanoseconds> duration;

  [[nodiscard]] bool is_connect() const { return outline.operation == "connect"; }
  [[nodiscard]] bool is_remote_call() const { return route && route->tag == kRemoteCallTag; }

  [[nodiscard]] std::string name() const {
    return fmt::format("{} {} #{}", group->name, outline.operation, sequence);
  }

  [[nodiscard]] std::string stream() const {
    return route ? stream_name(group->name, group->ranks[route->peer],
                               route->direction == Direction::kSend, route->tag)
                 : group->name;
  }

  [[nodiscard]] RankStatus::OpenCall as_open_call() const {
    using Kind = RankStatus::OpenCall::Kind;
    RankStatus::OpenCall call{.id = id,
                              .group = group->name,
                              .stream = stream(),
                              .peer_stream = group->name,
                              .sequence = sequence,
                              .operation = std::string(outline.operation),
                              .signature = is_connect() ? "" : outline.signature(),
                              .others = group->ranks,
                              .awaited = on_device || awaited || waiters > 0};
    if (!route) return call;
    call.kind = is_remote_call() ? Kind::kRemoteCall : Kind::kTransfer;
    call.peer_stream = stream_name(group->name, group->ranks[group->rank],
                                   route->direction != Direction::kSend, route->tag);
    call.others = group->ranks.select(Ranks::range(route->peer, 1));
    return call;
  }

  [[nodiscard]] TraceEntry as_entry() const {
    return {.id = id,
            .rank = group->ranks[group->rank],
            .group = group->name,
            .operation = std::string(outline.operation),
            .sequence = sequence,
            .signature = outline.signature(),
            .peer = route ? std::optional(group->ranks[route->peer]) : std::nullopt,
            .inputs = traced(outline.sent),
            .outputs = traced(outline.written),
            .state = state,
            .duration = state == TraceEntry::State::kStarted ? std::nullopt : duration};
  }
};

std::shared_ptr<Ticket> Recorder::open(const std::shared_ptr<const GroupInfo>& group,
                                       const Call& call, const Deadline& deadline, bool timed) {
  const auto record = std::make_shared<Record>(group, call);
  if (timed) record->started = Deadline::Clock::now();
  {
    const std::scoped_lock lock(mutex_);
    Stream& stream = streams_[{group.get(), call.route}];
    record->id = ++last_id_;
    record->sequence = stream.entered + 1;
    open_.emplace_hint(open_.end(), record->id, record);
    if (!record->is_connect()) {
      stream = {record->sequence, record};
      if (ring_.size() == kTraceLength) ring_.pop_front();
      ring_.push_back(record);
    }
  }
  return std::make_shared<Ticket>(shared_from_this(), record, deadline);
}

void Recorder::note_failure(const GroupInfo& group, const std::string& call,
                            const Verdict& verdict) {
  const std::scoped_lock lock(mutex_);
  failed_groups_.insert(group.name);
  if (!failure_ && !call.empty())
    failure_ = {call, {verdict.cause, verdict.culprits, "", verdict.finding}};
}

void Recorder::note_closing() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

std::vector<TraceEntry> Recorder::trace(const GroupInfo& group) const {
  const std::scoped_lock lock(mutex_);
  std::vector<TraceEntry> entries;
  for (const auto& record : ring_) {
    if (record->group.get() == &group) entries.push_back(record->as_entry());
  }
  return entries;
}

void Recorder::reset(const GroupInfo& group) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(ring_, [&](const auto& record) { return record->group.get() == &group; });
}

RankStatus Recorder::status() const {
  // A host can run thousands of calls ahead of its GPU, and only the first few can be the cause.
  constexpr std::size_t kMostUnwaited = 32;
  const std::scoped_lock lock(mutex_);
  RankStatus status{
      .rank = self_, .closed = closed_, .failed_groups = failed_groups_, .failure = failure_};
  const Record* latest = nullptr;
  for (const auto& [key, stream] : streams_) {
    if (!stream.last) continue;
    status.streams[stream.last->stream()] = {stream.entered, stream.last->outline.signature()};
    if (latest == nullptr || latest->id < stream.last->id) latest = stream.last.get();
  }
  if (latest != nullptr) status.last_call = latest->name();

  std::map<std::string, std::int64_t> first_in_stream;
  std::int64_t first_on_device = 0;
  for (const auto& [id, record] : open_) {
    const auto [first, is_first] = first_in_stream.emplace(record->stream(), id);
    if (!is_first && status.calls.size() >= kMostUnwaited && record->waiters == 0) continue;
    RankStatus::OpenCall& call = status.calls.emplace_back(record->as_open_call());
    if (record->on_device) call.behind = first_on_device;
    if (record->on_device && first_on_device == 0) first_on_device = id;
    if (!is_first && !record->is_remote_call()) call.behind = first->second;
  }
  return status;
}

Recorder::Activity Recorder::activity() const {
  const std::scoped_lock lock(mutex_);
  std::set<std::pair<const GroupInfo*, std::optional<Route>>> busy;
  Activity activity;
  for (const auto& [id, record] : open_) {
    busy.emplace(record->group.get(), record->route);
    activity.waiting_threads += record->waiters;
  }
  activity.busy_streams = static_cast<int>(busy.size());
  return activity;
}

Ticket::Waiting::Waiting(const Ticket& ticket) : record_(*ticket.record_) {
  ++record_.waiters;
}

Ticket::Waiting::~Waiting() {
  --record_.waiters;
}

Ticket::Ticket(std::shared_ptr<Recorder> recorder, std::shared_ptr<Recorder::Record> record,
               const Deadline& deadline)
    : recorder_(std::move(recorder)), record_(std::move(record)), deadline_(deadline) {}

std::int64_t Ticket::id() const {
  return record_->id;
}

std::string_view Ticket::operation() const {
  return record_->outline.operation;
}

bool Ticket::timed() const {
  return record_->started.has_value();
}

std::string Ticket::name() const {
  return record_->name();
}

void Ticket::mark_awaited() const {
  record_->awaited = true;
}

void Ticket::add_device_time(std::chrono::nanoseconds time) const {
  const std::scoped_lock lock(recorder_->mutex_);
  record_->duration = record_->duration.value_or(std::chrono::nanoseconds(0)) + time;
}

void Ticket::close(bool failed) const {
  const std::scoped_lock lock(recorder_->mutex_);
  if (recorder_->open_.erase(record_->id) == 0) return;
  record_->state = failed ? TraceEntry::State::kFailed : TraceEntry::State::kCompleted;
  if (timed() && !record_->duration) record_->duration = Deadline::Clock::now() - *record_->started;
}

}  // namespace rankmesh::detail
