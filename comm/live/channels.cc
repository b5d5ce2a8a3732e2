#include "rankmesh/comm/live/channels.h"

#include <algorithm>
#include <vector>

#include "rankmesh/comm/core/failure.h"
#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kClosed =
    ": the group is closed; keep its collection open while it is in use";

std::exception_ptr same_kind(const std::exception& cause, const std::string& message,
                             const Verdict& verdict) {
  if (dynamic_cast<const TimeoutError*>(&cause) != nullptr)
    return std::make_exception_ptr(TimeoutError(message, verdict));
  if (dynamic_cast<const PeerError*>(&cause) != nullptr)
    return std::make_exception_ptr(PeerError(message, verdict));
  if (dynamic_cast<const AbortedError*>(&cause) != nullptr)
    return std::make_exception_ptr(AbortedError(message));
  return std::make_exception_ptr(Error(message));
}

}  // namespace

Channels::Channels(GroupInfo group, std::shared_ptr<Job> job, GroupOptions options)
    : shared_group_(std::make_shared<const GroupInfo>(std::move(group))),
      group_(*shared_group_),
      job_(std::move(job)),
      nccl_(std::move(options.nccl)),
      timeout_(options.timeout.value()) {}

std::shared_ptr<Communicator> Channels::communicator(bool on_device, std::optional<int> peer) {
  const std::scoped_lock lock(mutex_);
  if (failed_ || released_) throw AbortedError("the group was aborted or closed");
  std::shared_ptr<Communicator>& communicator = communicators_[{on_device, peer}];
  if (!communicator) {
    communicator = (on_device ? job_->device : job_->cpu)(
        {peer ? link_within(group_, *peer) : group_, peer.has_value(), timeout_, nccl_});
  }
  return communicator;
}

std::shared_ptr<Communicator> Channels::communicator_for(Primitive& primitive) {
  if (!primitive.is_transfer()) return communicator(primitive.on_device());
  return communicator(primitive.on_device(),
                      std::exchange(primitive.peer, primitive.peer < group_.rank ? 0 : 1));
}

bool Channels::connected(bool on_device) {
  const auto all = communicators();
  const auto found = all.find({on_device, std::nullopt});
  return found != all.end() && found->second->connected();
}

Lane& Channels::lane(const std::optional<Route>& route) {
  const std::scoped_lock lock(mutex_);
  return lanes_.try_emplace(route, "rankmesh-lane").first->second;
}

void Channels::set_timeout(Duration timeout) {
  timeout_ = timeout;
  const std::scoped_lock lock(teardown_);
  for (const auto& [key, communicator] : communicators()) communicator->set_timeout(timeout);
}

void Channels::admit(std::string_view operation) {
  if (closed_) throw AbortedError(group_.context(operation) + kClosed);
  if (failed_) raise(failure(operation));
}

std::shared_ptr<Ticket> Channels::open(const Call& call, const Deadline& deadline, bool timed) {
  return job_->recorder->open(shared_group_, call, deadline, timed);
}

std::exception_ptr Channels::fail(const Ticket& call, const std::exception& cause) {
  const Failure explained = explain(call, cause);
  return record(explained, true) ? explained.error : failure(call.operation());
}

std::string Channels::fail_unobserved(const Ticket& call, const std::exception& cause) {
  const Failure explained = explain(call, cause);
  record(explained, false);
  return explained.message;
}

std::exception_ptr Channels::failure(std::string_view operation) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(unobserved_, false)) return first_failure_.error;
  return std::make_exception_ptr(
      AbortedError(group_.context(operation) +
                   ": the group cannot be used until the collection is rebuilt, because " +
                   first_failure_.message));
}

std::exception_ptr Channels::cause() {
  const std::scoped_lock lock(mutex_);
  return first_failure_.error;
}

void Channels::give_up() {
  std::unique_lock lock(mutex_);
  const std::string why = first_failure_.message;
  lock.unlock();
  const std::scoped_lock teardown(teardown_);
  for (const auto& [key, communicator] : communicators()) {
    if (key.first) communicator->give_up(why);
  }
}

void Channels::raise(const std::exception_ptr& error) {
  if (failed_) abort_communicators(true);
  std::rethrow_exception(error);
}

void Channels::abort() {
  job_->recorder->note_failure(group_, "", {});
  record({std::make_exception_ptr(AbortedError(group_.name + " was aborted")), "it was aborted"},
         true);
  abort_communicators(true);
}

void Channels::close(bool hurry) {
  if (closed_.exchange(true)) return;
  std::vector<Lane*> lanes;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [route, lane] : lanes_) lanes.push_back(&lane);
  }
  if (hurry && !std::ranges::all_of(lanes, &Lane::idle)) abort();
  for (Lane* lane : lanes) lane->drain();

  const std::scoped_lock teardown(teardown_);
  std::map<Key, std::shared_ptr<Communicator>> closing;
  {
    const std::scoped_lock lock(mutex_);
    released_ = true;
    closing.swap(communicators_);
  }
  // A device communicator's orderly end waits for its peers, and its abort for its kernels, which
  // may be queued behind another's.
  for (const auto& [key, communicator] : closing) {
    if (failed_ || (hurry && key.first)) communicator->abort();
  }
  for (const auto& [key, communicator] : closing) communicator->close();
}

Channels::Failure Channels::explain(const Ticket& call, const std::exception& cause) {
  std::string message = group_.context(call.operation()) + ": " + cause_of(cause);
  Verdict verdict;
  if (!failed_ && job_->peers && dynamic_cast<const CommunicationError*>(&cause) != nullptr) {
    call.mark_awaited();
    verdict = job_->peers->investigate(call.id());
    message += "\n  verdict: " + verdict.text;
  }
  if (!failed_) job_->recorder->note_failure(group_, call.name(), verdict);
  call.close(/*failed=*/true);
  return {same_kind(cause, message, verdict), message};
}

bool Channels::record(Failure failure, bool observed) {
  {
    const std::scoped_lock lock(mutex_);
    if (failed_) return false;
    first_failure_ = std::move(failure);
    unobserved_ = !observed;
    failed_ = true;
  }
  job_->failed = true;
  abort_communicators(false);
  return true;
}

void Channels::abort_communicators(bool on_device) {
  if (on_device) device_aborted_ = true;
  const std::scoped_lock lock(teardown_);
  for (const auto& [key, communicator] : communicators()) {
    if (key.first == on_device) communicator->abort();
  }
}

std::map<Channels::Key, std::shared_ptr<Communicator>> Channels::communicators() {
  const std::scoped_lock lock(mutex_);
  return communicators_;
}

}  // namespace rankmesh::detail
