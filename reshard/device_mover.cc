#include "rankmesh/reshard/device_mover.h"

#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/reshard/mover.h"
#include "rankmesh/reshard/relay.h"

namespace rankmesh::detail::reshard {

/// Launches the transfers of a run. Each round is a call of its own, because a call has only one
/// launch, and every member makes the same number of them.
class DeviceMover::Launches {
 public:
  Launches(GroupImpl& group, const RunInputs& inputs, const CallOptions& options, Blocking blocking,
           bool uses_cpu)
      : group_(group),
        storages_(inputs.storages),
        call_{.operation = Operation::kReshard,
              .on_device = true,
              .without_links = true,
              .timeout = options.timeout},
        blocks_(blocking == Blocking::kYes),
        uses_cpu_(uses_cpu) {}

  std::shared_ptr<Completion> start(const std::vector<Primitive>& transfers) {
    return group_.start({call_, [transfers, storages = storages_](PrimitiveRunner& runner) {
                           for (const Primitive& transfer : transfers) runner.run(transfer);
                           // The group keeps a step until its transfers are over, even if they
                           // fail.
                           runner.then([storages] {});
                           return Result();
                         }});
  }

  /// Makes the current stream wait for a round. A blocking run stays one round ahead of the GPU, so
  /// that each round has the whole timeout. A copy to or from the CPU would block the host until
  /// the round ends, with no deadline, so a run that has such copies waits for the round itself.
  void wait(const std::shared_ptr<Completion>& round) {
    Pending<void>(round).wait();
    const auto before = std::exchange(last_, round);
    if (const auto& awaited = uses_cpu_ ? round : before; awaited && (uses_cpu_ || blocks_))
      Pending<void>(awaited).synchronize();
  }

 private:
  GroupImpl& group_;
  const std::shared_ptr<const std::vector<c10::Storage>> storages_;
  const Call call_;
  const bool blocks_;
  const bool uses_cpu_;
  std::shared_ptr<Completion> last_;
};

DeviceMover::DeviceMover(std::shared_ptr<GroupImpl> group, const Routes& routes,
                         std::set<int> neighbours, std::int64_t buffer_bytes)
    : group_(std::move(group)),
      memory_(group_->channels()->generation().gpu.memory),
      routes_(routes),
      neighbours_(std::move(neighbours)),
      buffer_bytes_(buffer_bytes),
      end_of_last_run_(group_->device.type()) {}

bool DeviceMover::must_share_memory(const RunInputs& inputs) const {
  return !same_gpu_ || same_gpu_->is_revoked() ||
         (inputs.shards != prepared_for_ && same_gpu_->have_moved(inputs.shards->sources));
}

void DeviceMover::share_memory(PrimitiveRunner& runner, const RunInputs& inputs) {
  prepared_for_.reset();
  same_gpu_.reset();
  // If the communicator does not use IPC, then that is turned off or does not work.
  const bool has_ipc = !neighbours_.empty() &&
                       group_->channels()->device_communicator(std::nullopt)->name() == "ipc";
  const std::set<int> near = has_ipc ? neighbours_ : std::set<int>();
  same_gpu_.emplace(runner, memory_.get(), routes_, near, inputs.shards->sources, buffer_bytes_);

  const auto remote_among = [&](std::map<int, Pieces> routes) {
    std::erase_if(routes, [&](const auto& route) {
      return route.first == group_->rank || near.contains(route.first);
    });
    return routes;
  };
  remote_ = {remote_among(routes_.sends), remote_among(routes_.receives)};
  const std::int64_t bytes = same_gpu_->has_windows() ? buffer_bytes_ / 2 : buffer_bytes_;
  const bool has_any = !remote_.sends.empty() || !remote_.receives.empty();
  remote_rounds_ =
      Rounds(largest_of_all<1>(runner, {has_any ? rounds_needed(remote_, bytes) : 0})[0]);
}

void DeviceMover::prepare(const std::shared_ptr<const CheckedInputs>& shards) {
  const ShardList& sources = shards->sources;
  const ShardList& targets = shards->targets;
  same_gpu_->prepare(sources, targets);
  own_ = repeats_ = {};
  if (const auto sent = routes_.sends.find(group_->rank); sent != routes_.sends.end()) {
    Tensors parts;
    sent->second.for_each(
        [&](const Piece& piece) { parts.push_back(sources.view(piece.shard, piece.box)); });
    auto part = parts.begin();
    routes_.receives.at(group_->rank).for_each([&](const Piece& piece) {
      own_.add(targets.view(piece.shard, piece.box), *part++);
    });
  }
  padding_.clear();
  routes_.padding.for_each(
      [&](const Piece& piece) { padding_.push_back(targets.view(piece.shard, piece.box)); });
  for (const auto& [from, to, box] : routes_.repeats)
    repeats_.add(targets.view(to, box), targets.view(from, box));
  uses_cpu_ = shards->any_tensor(/*on_device=*/false);
  prepared_for_ = shards;
}

std::shared_ptr<Completion> DeviceMover::move(const RunInputs& inputs, const CallOptions& options,
                                              Blocking blocking) try {
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  const c10::DeviceGuard on_device(group_->device);
  const c10::Stream stream =
      torch_private::DeviceApi(group_->device.type()).getStream(group_->device);
  if (inputs.shards != prepared_for_) prepare(inputs.shards);
  end_of_last_run_.block(stream);

  Launches launches(*group_, inputs, options, blocking, uses_cpu_);
  own_.run(memory_.get());
  move_among_neighbours(launches);
  Buffers buffers{group_->device};
  move_all(remote_, remote_rounds_, group_->rank, inputs.shards->sources, inputs.shards->targets,
           buffers, [&](const std::vector<Primitive>& transfers) {
             return [&launches, round = launches.start(transfers)] { launches.wait(round); };
           });
  if (!padding_.empty()) torch_private::zero_all(padding_);
  repeats_.run(memory_.get());
  end_of_last_run_.record(stream);
  return launches.start({});
} catch (const c10::Error&) {
  // After an error such as running out of memory, the members are out of step.
  group_->abort();
  throw;
}

void DeviceMover::move_among_neighbours(Launches& launches) {
  if (same_gpu_->rounds() == 0) return;
  // Exchanging empty messages makes each stream wait until the neighbours' streams have come as
  // far.
  const at::Tensor nothing = at::empty({0}, at::dtype(at::kByte).device(group_->device));
  std::vector<Primitive> exchange;
  for (const int peer : same_gpu_->peers()) {
    exchange.push_back({.kind = Primitive::Kind::kSend, .input = nothing, .peer = peer});
    exchange.push_back({.kind = Primitive::Kind::kRecv, .output = nothing, .peer = peer});
  }
  const auto meet = [&] {
    const std::shared_ptr<Completion> meeting = launches.start(exchange);
    launches.wait(meeting);
    return meeting;
  };

  for (std::int64_t round = 0; round < same_gpu_->rounds(); ++round) {
    same_gpu_->give(round);
    meet();
    if (const std::optional<int> sender = same_gpu_->take(round)) {
      // The sender has died or given up, and the next meeting fails with the verdict on it.
      Pending<void>(meet()).synchronize();
      group_->abort();
      throw AbortedError(group_->context(Operation::kReshard) + ": " + group_->describe(*sender) +
                         " has freed its sources during the run");
    }
  }
  // After the first of these, a sender may change its sources. The second tells the receivers that
  // it waited for that, since a sender that gives up might change them while they are being read.
  meet();
  meet();
}

}  // namespace rankmesh::detail::reshard
