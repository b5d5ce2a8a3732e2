#include "rankmesh/reshard/resharder.h"

#include <algorithm>
#include <array>
#include <random>
#include <utility>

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
  const std::shared_ptr<const GpuMemory> gpu = group_->channels()->generation().gpu.memory;
  Planner planner(*group_, sources, targets, checked.problems, checked.ties.targets,
                  gpu ? gpu->gpu_id() : "");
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
  planned_for_.reset();
  device_mover_.reset();
  auto schedule = std::make_shared<const Schedule>(Schedule{sources, targets, checked.ties,
                                                            std::move(routes), Rounds(rounds),
                                                            planner.usage(), planner.neighbours()});
  const std::scoped_lock lock(mutex_);
  schedule_ = std::move(schedule);
}

std::shared_ptr<const Resharder::Schedule> Resharder::schedule() const {
  const std::scoped_lock lock(mutex_);
  return schedule_;
}

void Resharder::run(const RunInputs& inputs, const CallOptions& options) const {
  if (!on_device_) {
    group_->run(host_task(inputs, options));
    return;
  }
  prepare_device_run(inputs, options);
  Pending<void>(device_mover_->move(inputs, options, Blocking::kYes)).synchronize();
}

std::shared_ptr<Completion> Resharder::start(const RunInputs& inputs,
                                             const CallOptions& options) const {
  if (!on_device_) return group_->start(host_task(inputs, options));
  prepare_device_run(inputs, options);

  const torch_private::DeviceApi streams(group_->device.type());
  c10::Event work_so_far(group_->device.type());
  work_so_far.record(streams.getStream(group_->device));
  work_so_far.block(*stream_);
  for (const c10::Storage& storage : *inputs.storages) {
    if (storage.device() == group_->device)
      streams.recordDataPtrOnStream(storage.data_ptr(), *stream_);
  }
  const c10::StreamGuard on_own_stream(*stream_);
  return device_mover_->move(inputs, options, Blocking::kNo);
}

RunInputs Resharder::inspect(const Inputs& inputs) const {
  // This must come first, because every further reference to a storage counts as a user of it.
  const std::vector<std::string> stale_names = staleness_.stale_names(inputs);
  Fingerprint fingerprint;
  RunInputs run;
  if (on_device_) {
    fingerprint = fingerprint_of(inputs);
    run.storages = storages_of(inputs);
    const std::scoped_lock lock(mutex_);
    if (!stale_names.empty() || !fingerprint.matches(fingerprint_)) reusable_.reset();
    run.shards = reusable_;
    if (run.shards) return run;
  }

  const auto shards = std::make_shared<CheckedInputs>(check(*group_, inputs));
  run.shards = shards;
  const auto refuse = [&](const std::string& name, const std::string& why) {
    shards->problems.add(name, why + "; plan again", {group_->rank});
  };
  if (!shards->problems.empty()) return run;
  for (const std::string& name : stale_names)
    refuse(name, "it was taken from a tensor that has been given other storage since, or is gone");
  if (!on_device_ && shards->any_tensor(/*on_device=*/true))
    refuse("", "all tensors were on the CPU at planning, and some are on the device now");
  if (!on_device_ || !shards->problems.empty()) return run;

  shards->release_memory();
  const std::scoped_lock lock(mutex_);
  reusable_ = shards;
  fingerprint_ = std::move(fingerprint);
  return run;
}

std::shared_ptr<const CheckedInputs> Resharder::reusable_shards() const {
  const std::scoped_lock lock(mutex_);
  return reusable_;
}

Call Resharder::call_for(const CheckedInputs& shards, const CallOptions& options) const {
  Call call = ops::Arguments(*group_, Operation::kReshard, options.timeout).call;
  call.sent = TensorList(shards.sources.tensors);
  call.written = TensorList(shards.targets.tensors);
  call.bytes = bytes_sent();
  return call;
}

Resharder::Preparation Resharder::prepare_run(PrimitiveRunner& runner,
                                              const RunInputs& inputs) const {
  const CheckedInputs& shards = *inputs.shards;
  const std::shared_ptr<const Schedule> planned = schedule();
  Problems own = shards.problems;
  bool is_outdated = shards.ties != planned->ties;
  const auto note_change = [&](const auto& change, bool is_module) {
    if (!change) return;
    is_outdated = true;
    if (!is_module) own.add(change->first, change->second + "; plan again", {group_->rank});
  };
  if (own.empty() && planned_for_.lock() != inputs.shards) {
    note_change(first_change("source", planned->sources, shards.sources.metas),
                shards.sources_are_module);
    note_change(first_change("target", planned->targets, shards.targets.metas),
                shards.targets_are_module);
  }
  const bool must_share = !device_mover_ || device_mover_->must_share_memory(inputs);
  const auto [any_problem, any_outdated, any_must_share, largest_id, least_id_negated] =
      largest_of_all<5>(runner,
                        {own.empty() ? 0 : 1, is_outdated ? 1 : 0, must_share ? 1 : 0, id_, -id_});
  if (any_problem != 0 || largest_id != -least_id_negated) throw_problems(runner, own);
  if (any_outdated != 0) plan(runner, shards);
  planned_for_ = inputs.shards;

  Preparation preparation{.shares_memory = any_outdated != 0 || any_must_share != 0};
  if (!sources_agree_)
    preparation.comparison.emplace(runner, replicas_among(shards.sources.metas, schedule()->usage));
  return preparation;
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

Task Resharder::host_task(const RunInputs& inputs, const CallOptions& options) const {
  const auto algorithm = [self = shared_from_this(), inputs](PrimitiveRunner& runner) {
    const CheckedInputs& shards = *inputs.shards;
    if (std::optional<Comparison> comparison = self->prepare_run(runner, inputs).comparison) {
      comparison->compute_checksums(shards.sources);
      self->finish_comparison(runner, *comparison);
    }
    // After a failure the backend may still write to the buffers, so they are put back only on
    // success.
    Buffers buffers = std::exchange(self->host_buffers_, {at::kCPU});
    const StartTransfers alone = [](const std::vector<Primitive>& /*none*/) { return [] {}; };
    const std::shared_ptr<const Schedule> planned = self->schedule();
    const GroupInfo& group = runner.group();
    move_all(planned->routes, planned->rounds, group.rank, shards.sources, shards.targets, buffers,
             group.size() == 1 ? alone : runner.start_transfers);
    self->host_buffers_ = std::move(buffers);
    return Result();
  };
  return {call_for(*inputs.shards, options), algorithm};
}

void Resharder::prepare_device_run(const RunInputs& inputs, const CallOptions& options) const {
  const auto on_host = [&](const Call& call, const auto& step) {
    group_->run({call, [&](PrimitiveRunner& runner) {
                   step(runner);
                   return Result();
                 }});
  };
  const Call further = ops::Arguments(*group_, Operation::kReshard, options.timeout).call;
  Preparation preparation;
  on_host(call_for(*inputs.shards, options),
          [&](PrimitiveRunner& runner) { preparation = prepare_run(runner, inputs); });
  if (std::optional<Comparison>& comparison = preparation.comparison) {
    // This is done outside the tasks, which may run on another thread, and so on another stream
    // than the caller's.
    comparison->compute_checksums(inputs.shards->sources);
    on_host(further, [&](PrimitiveRunner& runner) { finish_comparison(runner, *comparison); });
  }

  group_->connect(std::nullopt);
  if (!preparation.shares_memory) return;
  if (!device_mover_) {
    const std::shared_ptr<const Schedule> planned = schedule();
    device_mover_.emplace(group_, planned->routes, planned->neighbours, options_.buffer_bytes);
  }
  on_host(further, [&](PrimitiveRunner& runner) { device_mover_->share_memory(runner, inputs); });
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
