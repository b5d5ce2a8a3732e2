#include "rankmesh/reshard/resharder.h"

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <fmt/format.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/reshard/agreement.h"
#include "rankmesh/reshard/relay.h"

namespace rankmesh::detail::reshard {
namespace {

template <std::size_t N>
std::array<std::int64_t, N> largest_of_all(PrimitiveRunner& runner,
                                           std::array<std::int64_t, N> values) {
  const at::Tensor tensor = at::empty({N}, at::kLong);
  std::ranges::copy(values, tensor.data_ptr<std::int64_t>());
  runner.run({.kind = Primitive::Kind::kAllReduce,
              .input = tensor,
              .output = tensor,
              .op = ReduceOp::kMax});
  std::copy_n(tensor.const_data_ptr<std::int64_t>(), N, values.begin());
  return values;
}

std::string describe_shard(const ShardMeta& meta) {
  return fmt::format("{} of {}", meta.box.to_string(), describe_tensor(meta.dtype, meta.shape));
}

/// Returns the name of the first shard that has changed since planning, and how it has changed.
std::optional<std::pair<std::string, std::string>> first_change(
    const char* role, const std::vector<ShardMeta>& planned, const std::vector<ShardMeta>& now) {
  const auto [was, is] = std::ranges::mismatch(planned, now);
  if (was == planned.end() && is == now.end()) return std::nullopt;
  if (was == planned.end() || (is != now.end() && is->name < was->name))
    return std::pair(is->name, fmt::format("the {} has been added since planning", role));
  if (is == now.end() || is->name != was->name)
    return std::pair(was->name, fmt::format("the {} has been removed since planning", role));
  return std::pair(is->name, fmt::format("the {} was {} at planning, and is {} now", role,
                                         describe_shard(*was), describe_shard(*is)));
}

}  // namespace

Resharder::Resharder(std::shared_ptr<GroupImpl> group, const Inputs& inputs,
                     const ReshardOptions& options)
    : group_(std::move(group)), options_(options), staleness_(inputs) {
  const ops::Arguments arguments(*group_, Operation::kPlanReshard, options.timeout);
  CheckedInputs checked = check(*group_, inputs);
  const std::int64_t least = kLeastBufferBytes * group_->size();
  if (options.buffer_bytes < least) {
    checked.problems.add("", fmt::format("buffer_bytes must be {} or more in this group", least),
                         {group_->rank});
  }
  group_->run({arguments.call, [&](PrimitiveRunner& runner) {
                 if (group_->size() > 1 && !runner.start_transfers)
                   arguments.refuse("a stand-in has no peers to plan with; use run_ranks");
                 plan(runner, checked);
                 std::random_device random;
                 const auto [id, on_device] = largest_of_all<2>(
                     runner, {std::uniform_int_distribution<std::int64_t>()(random),
                              checked.any_tensor(/*on_device=*/true) ? 1 : 0});
                 id_ = id;
                 on_device_ = on_device != 0;
                 return Result();
               }});
  const at::Device device = group_->device;
  if (on_device_) stream_ = torch_private::DeviceApi(device.type()).getStreamFromGlobalPool(device);
}

void Resharder::plan(PrimitiveRunner& runner, const CheckedInputs& checked) const {
  const std::vector<ShardMeta>& sources = checked.sources.metas;
  const std::vector<ShardMeta>& targets = checked.targets.metas;
  Planner planner(*group_, sources, targets, checked.problems, checked.ties.targets);
  Messages messages = relay_to_each(runner, planner.register_sources());
  messages = relay_to_all(runner, planner.index_sources(messages));
  messages = relay_to_all(runner, planner.demand(std::move(messages)));
  messages = relay_to_each(runner, planner.request(messages));
  Routes routes = planner.finish(std::move(messages));

  const auto [rounds, any_moves, any_strict] =
      largest_of_all<3>(runner, {rounds_needed(routes, options_.buffer_bytes),
                                 routes.receives.empty() ? 0 : 1, options_.strict ? 1 : 0});
  Problems problems;
  if (any_moves == 0) {
    problems.add("", "the plan would move nothing, since no member has a target that needs values");
  } else if (any_strict != 0) {
    for (const std::string& name : planner.usage().unused_sources)
      problems.add(name, "no member has a target of that name, and the plan is strict");
  }
  problems.raise(*group_, Operation::kPlanReshard);

  host_buffers_ = {at::kCPU};
  sources_agree_ = false;
  auto schedule = std::make_shared<const Schedule>(
      Schedule{sources, targets, checked.ties, std::move(routes), Rounds(rounds), planner.usage()});
  const std::scoped_lock lock(mutex_);
  schedule_ = std::move(schedule);
}

std::shared_ptr<const Resharder::Schedule> Resharder::schedule() const {
  const std::scoped_lock lock(mutex_);
  return schedule_;
}

void Resharder::run(const Inputs& inputs, const CallOptions& options) const {
  const auto shards = inspect(inputs);
  if (!on_device_) {
    group_->run(host_task(shards, options));
    return;
  }
  prepare_device_run(*shards, options);
  Pending<void>(move_on_device(*shards, options, Blocking::kYes)).synchronize();
}

std::shared_ptr<Completion> Resharder::start(const Inputs& inputs,
                                             const CallOptions& options) const {
  const auto shards = inspect(inputs);
  if (!on_device_) return group_->start(host_task(shards, options));
  prepare_device_run(*shards, options);

  const torch_private::DeviceApi streams(group_->device.type());
  c10::Event work_so_far(group_->device.type());
  work_so_far.record(streams.getStream(group_->device));
  work_so_far.block(*stream_);
  for (const ShardList* list : {&shards->sources, &shards->targets}) {
    for (const at::Tensor& tensor : list->tensors) {
      if (!tensor.is_cpu()) streams.recordDataPtrOnStream(tensor.storage().data_ptr(), *stream_);
    }
  }
  const c10::StreamGuard on_own_stream(*stream_);
  return move_on_device(*shards, options, Blocking::kNo);
}

std::shared_ptr<const CheckedInputs> Resharder::inspect(const Inputs& inputs) const {
  // This must come first, because the views that check() makes count as users of their storage.
  const std::vector<std::string> stale_names = staleness_.stale_names(inputs);
  const auto shards = std::make_shared<CheckedInputs>(check(*group_, inputs));
  const auto refuse = [&](const std::string& name, const std::string& why) {
    shards->problems.add(name, why + "; plan again", {group_->rank});
  };
  if (!shards->problems.empty()) return shards;
  for (const std::string& name : stale_names)
    refuse(name, "it was taken from a tensor that has been given other storage since, or is gone");
  if (!on_device_ && shards->any_tensor(/*on_device=*/true))
    refuse("", "all tensors were on the CPU at planning, and some are on the device now");
  return shards;
}

Call Resharder::call_for(const CheckedInputs& shards, const CallOptions& options) const {
  Call call = ops::Arguments(*group_, Operation::kReshard, options.timeout).call;
  call.sent = TensorList(shards.sources.tensors);
  call.written = TensorList(shards.targets.tensors);
  call.bytes = bytes_sent();
  return call;
}

std::optional<Comparison> Resharder::prepare_run(PrimitiveRunner& runner,
                                                 const CheckedInputs& shards) const {
  const std::shared_ptr<const Schedule> planned = schedule();
  Problems own = shards.problems;
  bool is_outdated = shards.ties != planned->ties;
  const auto note_change = [&](const auto& change, bool is_module) {
    if (!change) return;
    is_outdated = true;
    if (!is_module) own.add(change->first, change->second + "; plan again", {group_->rank});
  };
  if (own.empty()) {
    note_change(first_change("source", planned->sources, shards.sources.metas),
                shards.sources_are_module);
    note_change(first_change("target", planned->targets, shards.targets.metas),
                shards.targets_are_module);
  }
  const auto [any_problem, any_outdated, largest_id, least_id_negated] =
      largest_of_all<4>(runner, {own.empty() ? 0 : 1, is_outdated ? 1 : 0, id_, -id_});
  if (any_problem != 0 || largest_id != -least_id_negated) throw_problems(runner, own);
  if (any_outdated != 0) plan(runner, shards);
  if (sources_agree_) return std::nullopt;
  return Comparison(runner, replicas_among(shards.sources.metas, schedule()->usage));
}

void Resharder::throw_problems(PrimitiveRunner& runner, const Problems& own) const {
  Problems problems;
  std::map<std::int64_t, std::vector<int>> members_by_plan;
  for (int member = 0;
       const std::string& message : relay_to_all(runner, encode(std::pair(id_, own)))) {
    const auto [id, theirs] = decode<std::pair<std::int64_t, Problems>>(message);
    members_by_plan[id].push_back(member++);
    problems.add(theirs);
  }
  if (members_by_plan.size() > 1) {
    const auto fewest = std::ranges::min_element(
        members_by_plan, {}, [](const auto& entry) { return entry.second.size(); });
    problems.add("", "it is running a different plan from the other members", fewest->second);
  }
  problems.raise(*group_, Operation::kReshard);
}

void Resharder::finish_comparison(PrimitiveRunner& runner, const Comparison& comparison) const {
  require_equal_sources(runner, comparison);
  sources_agree_ = true;
}

Task Resharder::host_task(const std::shared_ptr<const CheckedInputs>& shards,
                          const CallOptions& options) const {
  return {call_for(*shards, options), [self = shared_from_this(), shards](PrimitiveRunner& runner) {
            if (std::optional<Comparison> comparison = self->prepare_run(runner, *shards)) {
              comparison->compute_checksums(shards->sources);
              self->finish_comparison(runner, *comparison);
            }
            // After a failure the backend may still write to the buffers, so they are put back only
            // on success.
            Buffers buffers = std::exchange(self->host_buffers_, {at::kCPU});
            self->move(*shards, buffers, runner.start_transfers);
            self->host_buffers_ = std::move(buffers);
            return Result();
          }};
}

void Resharder::prepare_device_run(const CheckedInputs& shards, const CallOptions& options) const {
  std::optional<Comparison> comparison;
  group_->run({call_for(shards, options), [&](PrimitiveRunner& runner) {
                 comparison = prepare_run(runner, shards);
                 return Result();
               }});
  if (!comparison) return;
  // This is done outside the tasks, which may run on another thread, and so on another stream than
  // the caller's.
  comparison->compute_checksums(shards.sources);
  group_->run({ops::Arguments(*group_, Operation::kReshard, options.timeout).call,
               [&](PrimitiveRunner& runner) {
                 finish_comparison(runner, *comparison);
                 return Result();
               }});
}

void Resharder::move(const CheckedInputs& shards, Buffers& buffers,
                     const StartTransfers& start) const {
  const StartTransfers alone = [](const std::vector<Primitive>& /*none*/) { return [] {}; };
  const std::shared_ptr<const Schedule> planned = schedule();
  move_all(planned->routes, planned->rounds, group_->rank, shards.sources, shards.targets, buffers,
           group_->size() == 1 ? alone : start);
}

// Each round is a call of its own, because a call has only one launch.
std::shared_ptr<Completion> Resharder::move_on_device(const CheckedInputs& shards,
                                                      const CallOptions& options,
                                                      Blocking blocking) const try {
  const auto launch = [&](const std::vector<Primitive>& transfers) {
    const Call call{.operation = Operation::kReshard,
                    .on_device = true,
                    .without_links = true,
                    .timeout = options.timeout};
    return group_->start({call, [transfers](PrimitiveRunner& runner) {
                            for (const Primitive& transfer : transfers) runner.run(transfer);
                            return Result();
                          }});
  };
  // A copy to or from the CPU would block the host until the round ends, with no deadline. So if
  // any shard is on the CPU, wait for each round explicitly.
  const bool blocks = blocking == Blocking::kYes || shards.any_tensor(/*on_device=*/false);
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  group_->connect(std::nullopt);
  Buffers buffers{group_->device};
  move(shards, buffers, [&](const std::vector<Primitive>& transfers) {
    return [blocks, round = Pending<void>(launch(transfers))] {
      if (blocks) return round.synchronize();
      round.wait();
    };
  });
  return launch({});
} catch (const c10::Error&) {
  // After an error such as running out of memory, the members are out of step.
  group_->abort();
  throw;
}

std::int64_t Resharder::bytes_received() const {
  return bytes_with_others(schedule()->routes.receives);
}

std::int64_t Resharder::bytes_sent() const {
  return bytes_with_others(schedule()->routes.sends);
}

std::int64_t Resharder::bytes_copied() const {
  const std::shared_ptr<const Schedule> planned = schedule();
  const auto own = planned->routes.receives.find(group_->rank);
  return own == planned->routes.receives.end() ? 0 : own->second.bytes();
}

std::vector<std::string> Resharder::unused_sources() const {
  return schedule()->usage.unused_sources;
}

std::int64_t Resharder::bytes_with_others(const std::map<int, Pieces>& routes) const {
  std::int64_t bytes = 0;
  for (const auto& [peer, route] : routes) bytes += peer == group_->rank ? 0 : route.bytes();
  return bytes;
}

}  // namespace rankmesh::detail::reshard
