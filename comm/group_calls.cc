// Group's remote calls. This file checks their arguments, and builds the other forms on a single
// call.

#include <map>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/group.h"
#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh {
namespace {

void check_function_name(const detail::ops::Arguments& call, const std::string& name) {
  constexpr std::size_t kLongest = 256;
  if (name.empty() || name.size() > kLongest)
    call.refuse(fmt::format("a function's name must be 1 to {} bytes long", kLongest));
}

}  // namespace

void Group::serve(const std::string& name, Handler function, const ServeOptions& options) const {
  const detail::ops::Arguments call(*impl_, detail::Operation::kServe);
  check_function_name(call, name);
  if (!function) call.refuse("the function is empty");
  if (options.max_pending < 1) call.refuse("max_pending must be at least 1");
  const auto channels = impl_->channels();
  const auto admission = channels->admit(detail::Operation::kServe);
  if (!channels->job().rpc->server().serve(impl_->name, name, std::move(function), options))
    call.refuse(fmt::format("'{}' is served already; unserve it, or choose another name", name));
}

void Group::unserve(const std::string& name) const {
  impl_->channels()->job().rpc->server().unserve(impl_->name, name);
}

std::shared_ptr<detail::Completion> Group::start_call(Peer peer, const std::string& name,
                                                      const CallArguments& arguments,
                                                      const CallOptions& options) const {
  const detail::ops::Arguments call(*impl_, detail::Operation::kCall, options.timeout);
  check_function_name(call, name);
  return impl_->call(call.member("peer", peer), name, arguments, options);
}

std::vector<std::pair<Value, std::exception_ptr>> Group::call_each(
    const std::string& name, const CallArguments& arguments, const CallOptions& options) const {
  std::vector<Pending<Value>> calls;
  for (int member = 0; member < size(); ++member)
    calls.emplace_back(start_call(member, name, arguments, options));
  std::vector<std::pair<Value, std::exception_ptr>> outcomes;
  for (const Pending<Value>& call : calls) {
    try {
      outcomes.emplace_back(call.wait(), nullptr);
    } catch (const Error&) {
      outcomes.emplace_back(Value(), std::current_exception());
    }
  }
  return outcomes;
}

Value Group::call_each_checked(const std::string& name, const CallArguments& arguments,
                               const CallOptions& options) const {
  std::map<int, Pending<Value>> calls;
  for (int member = 0; member < size(); ++member)
    calls.emplace(member, start_call(member, name, arguments, options));
  Values results(size());
  const auto collect = [&](const auto& entry) {
    const auto& [member, call] = entry;
    if (!call.ready()) return false;
    results[member] = call.wait();
    return true;
  };
  // The loop needs no deadline, because each call becomes ready by its own.
  for (const auto waiting = detail::Deadline::never(); !calls.empty();
       std::erase_if(calls, collect))
    waiting.pause();
  return to_value(results);
}

Group::StartCall Group::wrap(const std::string& name, Handler function,
                             const RemoteOptions& options) const {
  const detail::ops::Arguments call(*impl_, detail::Operation::kRemote, options.timeout);
  if (!options.peer && size() != 2)
    call.refuse(fmt::format(
        "only a group of 2 has a default peer, and this one has {} members; give the `peer`",
        size()));
  const int peer = call.member("peer", options.peer.value_or(1 - rank()));
  if (options.postprocess) {
    function = [body = function, hook = options.postprocess](const CallArguments& arguments) {
      return hook({Values{body(arguments)}});
    };
  }
  serve(name, std::move(function), options.serve);
  return [group = *this, name, peer, options](CallArguments arguments) {
    if (options.preprocess) {
      const Value given = options.preprocess(arguments);
      arguments.positional = given.isTuple() ? given.toTupleRef().elements().vec() : Values{given};
    }
    return group.start_call(peer, name, arguments, {options.timeout});
  };
}

}  // namespace rankmesh
