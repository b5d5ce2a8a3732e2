#include "rankmesh/comm/runtime/channels.h"

#include <algorithm>
#include <thread>

#include <fmt/ranges.h>

#include "rankmesh/control/failure.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {
namespace {

std::exception_ptr same_kind(const std::exception& cause, const std::string& message,
                             const Verdict& verdict) {
  if (dynamic_cast<const TimeoutError*>(&cause) != nullptr)
    return std::make_exception_ptr(TimeoutError(message, verdict));
  if (dynamic_cast<const PeerError*>(&cause) != nullptr)
    return std::make_exception_ptr(PeerError(message, verdict));
  if (dynamic_cast<const GpuError*>(&cause) != nullptr)
    return std::make_exception_ptr(GpuError(message, verdict));
  if (dynamic_cast<const AbortedError*>(&cause) != nullptr)
    return std::make_exception_ptr(AbortedError(message));
  if (dynamic_cast<const SetupError*>(&cause) != nullptr)
    return std::make_exception_ptr(SetupError(message));
  return std::make_exception_ptr(Error(message));
}

std::exception_ptr same_kind(const std::exception_ptr& cause, const std::string& message,
                             const Verdict& verdict) try {
  std::rethrow_exception(cause);
} catch (const std::exception& thrown) {
  return same_kind(thrown, message, verdict);
}

}  // namespace

Channels::Channels(std::shared_ptr<const GroupInfo> group, std::shared_ptr<Job> job,
                   Duration timeout, NcclOptions nccl, std::shared_ptr<Observers> observers)
    : group_(std::move(group)),
      job_(std::move(job)),
      generation_(job_->generation()),
      nccl_(std::move(nccl)),
      timeout_(timeout),
      observers_(std::move(observers)),
      work_([this](const Record& call) { observers_->tell_of_completion(call); }) {}

template <typename Interface>
std::shared_ptr<Interface> Channels::find_or_make(const CommunicatorFactory<Interface>& make,
                                                  std::optional<int> peer) {
  const Key key{std::same_as<Interface, DeviceCommunicator>, peer};
  const std::scoped_lock lock(mutex_);
  if (failed_ || released_) throw AbortedError("the group was aborted or closed");
  std::shared_ptr<Communicator>& communicator = communicators_[key];
  if (!communicator) {
    communicator = make({peer ? group_->link_to(*peer) : *group_, peer.has_value(), timeout_, nccl_,
                         generation_->number, times_dropped_[key]});
  }
  return std::static_pointer_cast<Interface>(communicator);
}

std::shared_ptr<HostCommunicator> Channels::host_communicator(std::optional<int> peer) {
  return find_or_make(generation_->cpu, peer);
}

std::shared_ptr<DeviceCommunicator> Channels::device_communicator(std::optional<int> peer) {
  return find_or_make(generation_->device, peer);
}

std::shared_ptr<Communicator> Channels::connected(bool on_device) {
  const auto all = communicators();
  const auto found = all.find({on_device, std::nullopt});
  return found != all.end() && found->second->connected() ? found->second : nullptr;
}

std::string Channels::key() const {
  return CommunicatorSpec{.members = *group_, .generation = generation_->number}.key();
}

TransferQueues& Channels::transfers() {
  const std::scoped_lock lock(mutex_);
  if (!transfers_) transfers_ = job_->transfers->find_or_make(key());
  return *transfers_;
}

std::shared_ptr<TransferQueues> Channels::transfers_if_used() {
  const std::scoped_lock lock(mutex_);
  return transfers_;
}

void Channels::log_call(const Sequence& sequence, const std::shared_ptr<Record>& call,
                        Primitive::Kind kind) {
  CallLog* log = sequence.route ? nullptr : log_of_collectives_.load();
  if (log == nullptr) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<CallLog>& found = call_logs_[sequence];
    if (!found) job_->comparer->add(found = make_call_log(sequence));
    log = found.get();
    if (!sequence.route) log_of_collectives_ = log;
  }
  log->add(call, kind);
  if (kind != Primitive::Kind::kBarrier) ++job_->comparer->calls_logged;
}

std::shared_ptr<CallLog> Channels::make_call_log(const Sequence& sequence) {
  const auto on_disagreement = [weak = weak_from_this()](const Verdict& verdict) {
    if (const auto self = weak.lock()) self->fail_on_disagreement(verdict);
  };
  if (!sequence.route)
    return std::make_shared<CallLog>(CallLog::Place{key(), group_->ranks, group_->rank},
                                     on_disagreement);
  // The receiver is the first member, and so decides, because only it can get a wrong value.
  const bool sends = sequence.route->direction == Transfer::Direction::kSend;
  std::vector ends = {group_->rank, sequence.route->peer};
  if (sends) std::swap(ends[0], ends[1]);
  const CallLog::Place place{fmt::format("{} {} {}", key(), ends, sequence.is_on_link),
                             group_->ranks.select(Ranks(ends)), sends ? 1 : 0};
  return std::make_shared<CallLog>(place, on_disagreement);
}

Channels::CallLogs Channels::call_logs() {
  const std::scoped_lock lock(mutex_);
  return call_logs_;
}

void Channels::fail_on_disagreement(const Verdict& verdict) {
  const std::string message = fmt::format("{}\n  verdict: {}", CallsDiffer().what(), verdict.text);
  const bool is_first =
      generation_->watch->fail({.message = message, .verdict = verdict},
                               std::make_exception_ptr(PeerError(message, verdict)));
  if (is_first)
    report_error(message +
                 "\nResults on the GPU may be wrong. The next call on any group throws this.");
}

void Channels::set_timeout(Duration timeout) {
  timeout_ = timeout;
  const std::scoped_lock lock(teardown_);
  for (const auto& [key, communicator] : communicators()) communicator->set_timeout(timeout);
}

void Channels::refuse(Operation operation) {
  if (failed_ && (!closed_ || first_failure_.source == Failure::Source::kRegroup))
    raise(failure(operation));
  if (closed_) {
    throw AbortedError(group_->context(operation) +
                       ": the group is closed; keep it and its collection open while it is in use");
  }
  throw ArgumentError(group_->context(operation) +
                      ": the GPU communicators are suspended; call resume() on every rank first, "
                      "or use the group's cpu()");
}

std::exception_ptr Channels::fail(Record& call, const std::exception& cause) {
  const Failure explained = explain(call, cause);
  return note_call_failed(call, explained, true) ? explained.error : failure(call.operation());
}

std::string Channels::fail_unobserved(Record& call, const std::exception& cause) {
  const Failure explained = explain(call, cause);
  note_call_failed(call, explained, false);
  return explained.message;
}

std::exception_ptr Channels::failure(Operation operation) {
  const std::scoped_lock lock(mutex_);
  if (first_failure_.source != Failure::Source::kOwn) {
    return same_kind(first_failure_.error,
                     group_->context(operation) + ": " + first_failure_.message,
                     first_failure_.verdict);
  }
  if (std::exchange(unobserved_, false)) return first_failure_.error;
  return std::make_exception_ptr(
      AbortedError(group_->context(operation) +
                   ": the group cannot be used until the ranks have regrouped, because " +
                   first_failure_.message));
}

std::exception_ptr Channels::cause() {
  const std::scoped_lock lock(mutex_);
  return first_failure_.error;
}

void Channels::raise(const std::exception_ptr& error) {
  if (failed_) release_kernels_of_failed_group();
  std::rethrow_exception(error);
}

void Channels::share_failure(const GpuFailure& failure, const std::exception_ptr& error) {
  job_->recorder->note_failure(*group_, failure.call.empty() ? "the GPU's work" : failure.call,
                               failure.verdict);
  mark_failed({error, "the job's GPU work has failed: " + failure.message, failure.verdict,
               Failure::Source::kGpuFailure},
              false);
}

void Channels::release_host_calls() {
  abort_communicators(false);
  observers_->tell_of_failure();
}

void Channels::release_kernels() {
  work_.mark_released();
  abort_communicators(true);
}

// An aborted kernel leaves garbage, which the kernels behind it pass on to other ranks. So
// unfinished work makes this a failure of the whole job.
void Channels::release_kernels_of_failed_group() {
  DeviceWatch& watch = *generation_->watch;
  if (!watch.has_failed() && !work_.is_released() && (!work_.idle() || work_.was_captured())) {
    const Verdict verdict =
        group_->blame(group_->rank, Verdict::Cause::kLeftEarly,
                      "has aborted " + group_->name + " before its GPU work was done");
    watch.fail({.message = verdict.text, .verdict = verdict},
               std::make_exception_ptr(AbortedError(verdict.text)));
  }
  if (watch.has_failed()) return watch.note_told();
  release_kernels();
}

void Channels::abort() {
  job_->recorder->note_failure(*group_, "", {});
  const auto error = std::make_exception_ptr(AbortedError(group_->name + " was aborted"));
  if (mark_failed({error, "it was aborted"}, true)) release_host_calls();
  release_kernels_of_failed_group();
}

void Channels::interrupt(const Verdict& reason) {
  job_->recorder->note_failure(*group_, reason.finding.empty() ? "" : "another rank's call",
                               reason);
  const std::string message = "the job is regrouping\n  verdict: " + reason.text;
  // The program's hooks do not run, since the caller holds a lock that their thread may want.
  mark_failed({std::make_exception_ptr(PeerError(message, reason)), message, reason,
               Failure::Source::kRegroup},
              true);
  abort_communicators(false);
  generation_->watch->note_regrouping();
  release_kernels();
}

void Channels::set_suspended(bool on) {
  suspended_ = on;
  while (on && starting_on_device_ > 0) std::this_thread::sleep_for(Duration(1));
}

std::map<std::optional<int>, std::shared_ptr<DeviceCommunicator>> Channels::device_communicators() {
  std::map<std::optional<int>, std::shared_ptr<DeviceCommunicator>> found;
  for (const auto& [key, communicator] : communicators()) {
    if (key.first && communicator->connected())
      found[key.second] = std::static_pointer_cast<DeviceCommunicator>(communicator);
  }
  return found;
}

void Channels::drop_device_communicator(std::optional<int> peer) {
  const std::scoped_lock teardown(teardown_);
  std::unique_lock lock(mutex_);
  const auto dropped = communicators_.extract({true, peer});
  ++times_dropped_[{true, peer}];
  lock.unlock();
  if (dropped) dropped.mapped()->close();
}

Channels::Failure Channels::explain(Record& call, const std::exception& given) {
  call.is_failing = true;
  // After a CUDA error, NCCL and torch fail in many ways that do not name it.
  const std::optional<Verdict> broken =
      call.on_device ? generation_->watch->gpu_error(*group_) : std::nullopt;
  const GpuError of_gpu(broken ? broken->text : "", broken.value_or(Verdict()));
  const std::exception& cause = broken ? of_gpu : given;

  std::string message = group_->context(call.operation()) + ": " + cause_of(cause);
  const auto* wait = dynamic_cast<const CommunicationError*>(&cause);
  Verdict verdict = wait != nullptr ? wait->verdict() : Verdict();
  const bool has_peers_to_ask = !failed_ && generation_->peers;
  const bool disagree = verdict.cause == Verdict::Cause::kDifferentOperation;
  const bool investigates =
      has_peers_to_ask && wait != nullptr && verdict.cause == Verdict::Cause::kUnknown;
  if (has_peers_to_ask && disagree) generation_->peers->request_dumps(call.id);
  if (investigates) {
    call.awaited = true;
    log_info("{}; asking the other ranks why", message);
    verdict = generation_->peers->investigate(call.id);
    log_info("{} has the verdict on {}: {}", group_->describe(group_->rank), call.name(),
             verdict.finding);
  }
  if (investigates || (disagree && !message.ends_with(verdict.text)))
    message += "\n  verdict: " + verdict.text;
  if (call.on_device && wait == nullptr)
    verdict = group_->blame(group_->rank, Verdict::Cause::kLeftEarly,
                            "gave up when " + call.name() + " failed: " + cause_of(cause));
  if (!failed_) job_->recorder->note_failure(*group_, call.name(), verdict);
  call.close(/*failed=*/true);
  return {same_kind(cause, message, verdict), message, verdict};
}

bool Channels::mark_failed(Failure failure, bool observed) {
  const std::scoped_lock lock(mutex_);
  if (failed_) return false;
  first_failure_ = std::move(failure);
  unobserved_ = !observed;
  job_->failed = true;  // This comes first, so that whoever is thrown the group's failure sees it.
  work_.mark_failed();
  failed_ = true;
  return true;
}

bool Channels::note_call_failed(const Record& call, const Failure& failure, bool observed) {
  if (call.on_device && !work_.is_released()) {
    return generation_->watch->fail(
        {call.name(), failure.message, failure.verdict, is_timeout(failure.error)}, failure.error,
        [&] { return mark_failed(failure, observed); });
  }
  const bool is_first = mark_failed(failure, observed);
  if (is_first) release_host_calls();
  return is_first;
}

void Channels::abort_communicators(bool on_device) {
  const std::scoped_lock lock(teardown_);
  for (const auto& [key, communicator] : communicators()) {
    if (key.first == on_device) communicator->abort();
  }
  if (const auto transfers = on_device ? nullptr : transfers_if_used()) transfers->release_parked();
}

std::map<Channels::Key, std::shared_ptr<Communicator>> Channels::communicators() {
  const std::scoped_lock lock(mutex_);
  return communicators_;
}

}  // namespace rankmesh::detail
