#include "rankmesh/comm/rpc/server.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include <c10/core/DeviceGuard.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/types/errors.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

constexpr Duration kLongestWaitForName = std::chrono::seconds(30);
constexpr std::size_t kMostParkedCalls = 1024;

/// Returns where the exception that is being handled was thrown, if it has recorded that.
std::string traceback_of_current_exception() try { throw; } catch (const TracedError& error) {
  return error.traceback();
} catch (const RemoteError& error) {
  return error.traceback();
} catch (const c10::Error& error) {
  return error.backtrace() ? error.backtrace()->get() : "";
} catch (...) {
  return "";
}

}  // namespace

bool Server::serve(const std::string& group, const std::string& name, Handler handler,
                   const ServeOptions& options) {
  const std::scoped_lock lock(mutex_);
  if (services_.contains({group, name})) return false;
  const auto service = services_[{group, name}] =
      std::make_shared<Service>(Service{group, name, std::move(handler), options});
  parked_.remove_if([&](ParkedCall& parked) {
    const Frame& request = parked.call.request;
    if (request.group != group || request.function != name || parked.deadline.expired())
      return false;
    parked.call.respond(Frame::Kind::kNotice);
    dispatch(service, std::move(parked.call));
    return true;
  });
  return true;
}

void Server::unserve(const std::string& group, const std::string& name) {
  decltype(services_)::node_type ended;  // Destroys the user's objects outside the lock.
  const std::scoped_lock lock(mutex_);
  ended = services_.extract({group, name});
}

void Server::unserve_all(const std::string& group) {
  decltype(services_) ended;
  const std::scoped_lock lock(mutex_);
  auto service = services_.lower_bound({group, ""});
  while (service != services_.end() && service->first.first == group)
    ended.insert(services_.extract(service++));
}

Handler Server::find(const std::string& group, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto found = services_.find({group, name});
  return found == services_.end() ? Handler() : found->second->handler;
}

bool Server::serves_anything() {
  const std::scoped_lock lock(mutex_);
  return !services_.empty();
}

std::vector<Server::RunningCall> Server::running_calls() {
  const std::scoped_lock lock(mutex_);
  std::vector<RunningCall> calls;
  for (const auto& [service, thread] : busy_workers_) {
    if (thread != 0) calls.push_back({service->group, service->name, thread});
  }
  return calls;
}

void Server::handle_queries(const std::string& name, const std::weak_ptr<void>& owner,
                            const QueryHandler& handler) {
  const std::scoped_lock lock(mutex_);
  query_handlers_[name] = [owner, handler](const std::string& query, auto answer) {
    if (const auto alive = owner.lock()) handler(query, std::move(answer));
  };
}

void Server::take_query(const Frame& request, const Reply& reply) {
  std::unique_lock lock(mutex_);
  const auto found = query_handlers_.find(request.function);
  const QueryHandler handler = closed_ || found == query_handlers_.end() ? nullptr : found->second;
  lock.unlock();
  if (!handler) return reply(request.answer(Frame::Kind::kClosed));
  handler(request.body, [reply, call = request.call](std::string answer) {
    reply({.kind = Frame::Kind::kResult, .call = call, .body = std::move(answer)});
  });
}

void Server::take(Frame request, Reply reply) {
  if (request.group == kQueryGroup) return take_query(request, reply);
  const std::scoped_lock lock(mutex_);
  const auto found = services_.find({request.group, request.function});
  IncomingCall call{std::move(request), std::move(reply)};
  if (closed_) return call.respond(Frame::Kind::kClosed);
  if (found == services_.end()) return park(std::move(call));
  dispatch(found->second, std::move(call));
}

void Server::close() {
  watchdog_.stop();
  decltype(services_) services;
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    services.swap(services_);
    for (auto& [key, service] : services) {
      for (const IncomingCall& call : std::exchange(service->queue, {}))
        call.respond(Frame::Kind::kClosed);
    }
    for (const ParkedCall& parked : std::exchange(parked_, {}))
      parked.call.respond(Frame::Kind::kClosed);
  }
  workers_.stop();
}

void Server::dispatch(const std::shared_ptr<Service>& service, IncomingCall call) {
  if (service->pending >= service->options.max_pending) {
    return call.respond(
        Frame::Kind::kError,
        fmt::format("its queue is full, with {} calls; wait for some, or raise max_pending",
                    service->pending));
  }
  if (service->pending++ > 0 && service->options.ordered)
    return service->queue.push_back(std::move(call));
  const IncomingCall refusable{call.request.answer(Frame::Kind::kError), call.reply};
  try {
    start(service, std::move(call));
  } catch (const std::system_error& error) {
    --service->pending;
    busy_workers_.pop_back();
    refusable.respond(Frame::Kind::kError,
                      std::string("it could not start a thread for the call: ") + error.what());
  }
}

void Server::start(const std::shared_ptr<Service>& service, IncomingCall call) {
  const auto worker = busy_workers_.emplace(busy_workers_.end());
  worker->service = service;
  workers_.post([self = shared_from_this(), service, worker, call = std::move(call)]() mutable {
    static thread_local const auto kThread = static_cast<pid_t>(syscall(SYS_gettid));
    worker->thread = kThread;
    self->program_signal_mask_.adopt();
    for (bool more = true; more;) {
      Frame answer = self->run(*service, std::exchange(call.request, {}));
      const Reply reply = std::move(call.reply);
      std::unique_lock lock(self->mutex_);
      --service->pending;
      more = !service->queue.empty();
      if (more) call = std::move(service->queue.front());
      if (more) service->queue.pop_front();
      if (!more) self->busy_workers_.erase(worker);
      lock.unlock();
      reply(std::move(answer));
    }
  });
}

Frame Server::run(const Service& service, const Frame& request) const {
  try {
    c10::OptionalDeviceGuard on_device;
    if (!device_.is_cpu()) on_device.reset_device(device_);
    Frame result = request.answer(Frame::Kind::kResult);
    put_value(result, service.handler(take_arguments(request, device_)));
    // An ordered function's next call may change the tensors that this one returned while they are
    // still being sent, so they are copied.
    return service.options.ordered ? with_own_memory(std::move(result)) : std::move(result);
  } catch (...) {
    // A thread that is being cancelled unwinds without an exception_ptr, and that must not be
    // stopped.
    if (!std::current_exception()) throw;
    Frame failure = request.answer(Frame::Kind::kError, text_of_current_exception());
    failure.traceback = traceback_of_current_exception();
    return failure;
  }
}

void Server::park(IncomingCall call) {
  const std::string why = not_served(call.request.group);
  if (parked_.size() >= kMostParkedCalls)
    return call.respond(
        Frame::Kind::kError,
        "too many calls are already waiting for functions to be served, and " + why);
  call.respond(Frame::Kind::kNotice, why);
  const Deadline deadline(std::min(Duration(call.request.time_left), kLongestWaitForName));
  parked_.push_back({std::move(call), deadline});
  if (!std::exchange(watched_, true))
    watchdog_.watch([self = shared_from_this()] { return self->refuse_expired(); });
}

bool Server::refuse_expired() {
  const std::scoped_lock lock(mutex_);
  parked_.remove_if([&](const ParkedCall& parked) {
    if (!parked.deadline.expired()) return false;
    parked.call.respond(Frame::Kind::kError,
                        fmt::format("after {}, {}", format_duration(parked.deadline.timeout()),
                                    not_served(parked.call.request.group)));
    return true;
  });
  return watched_ = !parked_.empty();
}

std::string Server::not_served(const std::string& group) const {
  std::vector<std::string> names;
  for (const auto& [key, service] : services_) {
    if (key.first == group) names.push_back(key.second);
  }
  return fmt::format("it serves no function of that name; on {} it serves {}", group,
                     names.empty() ? "nothing" : fmt::format("{}", fmt::join(names, ", ")));
}

}  // namespace rankmesh::detail
