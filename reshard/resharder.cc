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

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/reshard/relay.h"

namespace rankmesh::detail::reshard {
namespace {

template <std::size_t N>
std::array<std::int64_t, N> largest_of_all(Wire& wire, std::array<std::int64_t, N> values) {
  const at::Tensor tensor = at::empty({N}, at::kLong);
  std::ranges::copy(values, tensor.data_ptr<std::int64_t>());
  wire.run({.kind = Primitive::Kind::kAllReduce,
            .input = tensor,
            .output = tensor,
            .op = ReduceOp::kMax});
  std::copy_n(tensor.const_data_ptr<std::int64_t>(), N, values.begin());
  return values;
}

std::string describe_holding(const Holding& holding) {
  return fmt::format("{} of {}", holding.box.to_string(),
                     describe_tensor(holding.dtype, holding.shape));
}

/// The name of the first shard that is not as it was planned, and how.
std::optional<std::pair<std::string, std::string>> first_change(const char* role,
                                                                const std::vector<Holding>& planned,
                                                                const std::vector<Holding>& now) {
  const auto [was, is] = std::ranges::mismatch(planned, now);
  if (was == planned.end() && is == now.end()) return std::nullopt;
  if (was == planned.end() || (is != now.end() && is->name < was->name))
    return std::pair(is->name, fmt::format("the {} has been added since planning", role));
  if (is == now.end() || is->name != was->name)
    return std::pair(was->name, fmt::format("the {} has been removed since planning", role));
  return std::pair(is->name, fmt::format("the {} was {} at planning, and is {} now", role,
                                         describe_holding(*was), describe_holding(*is)));
}

}  // namespace

Resharder::Resharder(std::shared_ptr<GroupImpl> group, const Given& given,
                     const ReshardOptions& options)
    : group_(std::move(group)), staleness_(given) {
  const ops::Arguments arguments(*group_, Operation::kPlanReshard, options.timeout);
  Checked checked = check(*group_, given);
  const std::int64_t least = kLeastBufferBytes * group_->size();
  if (options.buffer_bytes < least) {
    checked.problems.add("", fmt::format("buffer_bytes must be {} or more in this group", least),
                         {group_->rank});
  }
  group_->run({arguments.call, [&](Wire& wire) {
                 if (group_->size() > 1 && !wire.start_transfers)
                   arguments.refuse("a stand-in has no peers to plan with; use run_ranks");
                 plan(wire, checked, options.buffer_bytes);
                 return Result();
               }});
  sources_ = std::move(checked.sources.holdings);
  targets_ = std::move(checked.targets.holdings);
  const at::Device device = group_->device;
  if (on_device_)
    stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

void Resharder::plan(Wire& wire, const Checked& checked, std::int64_t buffer_bytes) {
  Planner planner(*group_, checked.sources.holdings, checked.targets.holdings, checked.problems);
  Messages messages = relay_to_each(wire, planner.offer());
  messages = relay_to_all(wire, planner.lay_out(messages));
  messages = relay_to_all(wire, planner.demand(std::move(messages)));
  messages = relay_to_each(wire, planner.request(messages));
  routes_ = planner.finish(std::move(messages));

  std::random_device random;
  const auto [id, on_device, rounds] = largest_of_all<3>(
      wire, {std::uniform_int_distribution<std::int64_t>()(random),
             checked.any_tensor(/*on_device=*/true) ? 1 : 0, rounds_needed(routes_, buffer_bytes)});
  id_ = id;
  on_device_ = on_device != 0;
  rounds_ = Rounds(rounds);
}

void Resharder::run(const Given& given, const CallOptions& options) const {
  const Shards shards = compare(given);
  group_->run(first_task(shards, options));
  if (!on_device_) return;
  Pending<void>(move_on_device(*shards, options, Blocking::kYes)).synchronize();
}

std::shared_ptr<Completion> Resharder::start(const Given& given, const CallOptions& options) const {
  const Shards shards = compare(given);
  if (!on_device_) return group_->start(first_task(shards, options));
  group_->run(first_task(shards, options));

  const c10::impl::VirtualGuardImpl streams(group_->device.type());
  c10::Event work_so_far(group_->device.type());
  work_so_far.record(streams.getStream(group_->device));
  work_so_far.block(*stream_);
  for (const Side* side : {&shards->sources, &shards->targets}) {
    for (const at::Tensor& tensor : side->tensors) {
      if (!tensor.is_cpu()) streams.recordDataPtrOnStream(tensor.storage().data_ptr(), *stream_);
    }
  }
  const c10::StreamGuard on_own_stream(*stream_);
  return move_on_device(*shards, options, Blocking::kNo);
}

Resharder::Shards Resharder::compare(const Given& given) const {
  // First, since the checked views will count as users of their storage.
  const std::vector<std::string> left_behind = staleness_.left_behind(given);
  const auto shards = std::make_shared<Checked>(check(*group_, given));
  const auto refuse = [&](const std::string& name, const std::string& why) {
    shards->problems.add(name, why + "; plan again", {group_->rank});
  };
  if (!shards->problems.empty()) return shards;
  for (const auto& change : {first_change("source", sources_, shards->sources.holdings),
                             first_change("target", targets_, shards->targets.holdings)}) {
    if (change) refuse(change->first, change->second);
  }
  for (const std::string& name : left_behind)
    refuse(name, "it was taken from a tensor that has been given other storage since, or is gone");
  if (!on_device_ && shards->any_tensor(/*on_device=*/true))
    refuse("", "all tensors were on the CPU at planning, and some are on the device now");
  return shards;
}

Task Resharder::first_task(const Shards& shards, const CallOptions& options) const {
  Call call = ops::Arguments(*group_, Operation::kReshard, options.timeout).call;
  call.sent = TensorList(shards->sources.tensors);
  call.written = TensorList(shards->targets.tensors);
  call.bytes = bytes_sent();
  return {std::move(call), [self = shared_from_this(), shards](Wire& wire) {
            self->see_all_ready(wire, shards->problems);
            if (!self->on_device_) self->move_on_host(*shards, wire);
            return Result();
          }};
}

void Resharder::see_all_ready(Wire& wire, const Problems& own) const {
  const auto [any_problem, largest_id, least_id_negated] =
      largest_of_all<3>(wire, {own.empty() ? 0 : 1, id_, -id_});
  const bool same_plan = largest_id == -least_id_negated;
  if (any_problem == 0 && same_plan) return;

  Problems problems;
  std::map<std::int64_t, std::vector<int>> members_by_plan;
  for (int member = 0;
       const std::string& message : relay_to_all(wire, encode(std::pair(id_, own)))) {
    const auto [id, theirs] = decode<std::pair<std::int64_t, Problems>>(message);
    members_by_plan[id].push_back(member++);
    problems.add(theirs);
  }
  if (!same_plan) {
    const auto fewest = std::ranges::min_element(
        members_by_plan, {}, [](const auto& entry) { return entry.second.size(); });
    problems.add("", "it runs another plan than the other members do", fewest->second);
  }
  problems.raise(*group_, Operation::kReshard);
}

void Resharder::move(const Checked& shards, Buffers& buffers, const StartTransfers& start) const {
  const StartTransfers alone = [](const std::vector<Primitive>& /*none*/) { return [] {}; };
  move_all(routes_, rounds_, group_->rank, shards.sources, shards.targets, buffers,
           group_->size() == 1 ? alone : start);
}

void Resharder::move_on_host(const Checked& shards, Wire& wire) const {
  // After a failure the backend may still write to them, so they are then not put back.
  Buffers buffers = std::exchange(host_buffers_, {at::kCPU});
  move(shards, buffers, wire.start_transfers);
  host_buffers_ = std::move(buffers);
}

// Each round is a call of its own, since a call has one launch.
std::shared_ptr<Completion> Resharder::move_on_device(const Checked& shards,
                                                      const CallOptions& options,
                                                      Blocking blocking) const try {
  const auto launch = [&](const std::vector<Primitive>& transfers) {
    const Call call{.operation = Operation::kReshard,
                    .on_device = true,
                    .without_links = true,
                    .timeout = options.timeout};
    return group_->start({call, [transfers](Wire& wire) {
                            for (const Primitive& transfer : transfers) wire.run(transfer);
                            return Result();
                          }});
  };
  // A copy to or from the host would block it behind the round, where no deadline is kept.
  const bool blocks = blocking == Blocking::kYes || shards.any_tensor(/*on_device=*/false);
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  group_->connect(std::nullopt);
  Buffers buffers{group_->device};
  move(shards, buffers, [&](const std::vector<Primitive>& transfers) {
    return [blocks, round = Pending<void>(launch(transfers))] {
      blocks ? round.synchronize() : round.wait();
    };
  });
  return launch({});
} catch (const c10::Error&) {
  group_->abort();  // Out of memory, say. The members are out of step.
  throw;
}

std::int64_t Resharder::bytes_copied() const {
  const auto own = routes_.receives.find(group_->rank);
  return own == routes_.receives.end() ? 0 : own->second.bytes();
}

std::int64_t Resharder::bytes_with_others(const std::map<int, Pieces>& routes) const {
  std::int64_t bytes = 0;
  for (const auto& [peer, route] : routes) bytes += peer == group_->rank ? 0 : route.bytes();
  return bytes;
}

}  // namespace rankmesh::detail::reshard
