#include "rankmesh/comm/backends/ipc/launcher.h"

#include <ATen/ops/empty.h>

namespace rankmesh::detail::ipc {

namespace {

Primitive in_place(Primitive::Kind kind, const at::Tensor& tensor, int root = 0, ReduceOp op = {}) {
  return {.kind = kind, .input = tensor, .output = tensor, .peer = root, .op = op};
}

}  // namespace

Launcher::Launcher(GroupInfo group, Layout layout, Staging* staging, Bridges& bridges)
    : group_(std::move(group)),
      layout_(std::move(layout)),
      gpu_(layout_.gpu_of(group_.rank)),
      bridges_(bridges) {
  if (staging == nullptr) return;
  collectives_.emplace(*staging);
  transfers_.emplace(*staging);
}

void Launcher::enqueue(const DeviceLaunch& launch) {
  launch_ = &launch;
  stream_ = c10::cuda::CUDAStream(launch.current).stream();
  std::vector<Primitive> transfers;
  for (const Primitive& primitive : launch.primitives) {
    if (consists_of_transfers(primitive)) {
      append_transfers(primitive, group_.rank, group_.size(), transfers);
    } else if (layout_.gpus() == 1) {
      on_this_gpu(primitive);
    } else if (primitive.reduces()) {
      reduce(primitive);
    } else if (primitive.kind == Primitive::Kind::kBroadcast) {
      broadcast(primitive);
    } else if (primitive.kind == Primitive::Kind::kAllGather) {
      all_gather(primitive);
    } else {
      on_this_gpu(primitive);
      across_gpus({&primitive, 1});
      on_this_gpu(primitive);
    }
  }
  transfer(std::move(transfers), std::ranges::any_of(launch.primitives, &Primitive::is_transfer));
}

// Every member gets the whole result, a part at a time, and keeps what it needs of each part.
void Launcher::reduce(const Primitive& primitive) {
  using enum Primitive::Kind;
  constexpr std::int64_t kPartBytes = 64 << 20;
  const at::Tensor input = flat_view(primitive.input);
  const at::Tensor output = flat_view(primitive.output);
  const bool averages = primitive.op == ReduceOp::kAvg;
  const ReduceOp op = averages ? ReduceOp::kSum : primitive.op;
  // The sum of 16-bit numbers may overflow where their average does not.
  const bool widens = averages && input.element_size() < 4;
  const at::ScalarType dtype = widens ? at::kFloat : input.scalar_type();
  const std::int64_t own_first =
      primitive.kind == kReduceScatter ? group_.rank * output.numel() : 0;
  const bool gets_result = primitive.kind != kReduce || primitive.peer == group_.rank;

  const auto most = kPartBytes / static_cast<std::int64_t>(c10::elementSize(dtype));
  in_parts(input.numel(), most, [&](std::int64_t first, std::int64_t count) {
    const at::Tensor part = at::empty({count}, input.options().dtype(dtype));
    part.copy_(input.narrow(0, first, count));
    if (primitive.factor.defined()) part.mul_(primitive.factor);
    on_this_gpu(in_place(kReduce, part, 0, op));
    across_gpus(std::array{in_place(kAllReduce, part, 0, op)});
    on_this_gpu(in_place(kBroadcast, part));

    const std::int64_t begin = std::max(first, own_first);
    const std::int64_t end = std::min(first + count, own_first + output.numel());
    if (!gets_result || begin >= end) return;
    const at::Tensor kept = part.narrow(0, begin - first, end - begin);
    if (averages) kept.div_(group_.size());
    output.narrow(0, begin - own_first, end - begin).copy_(kept);
  });
}

void Launcher::broadcast(const Primitive& primitive) {
  constexpr Primitive::Kind kBroadcast = Primitive::Kind::kBroadcast;
  const int root = primitive.peer;
  const at::Tensor& tensor = primitive.output;
  if (root == group_.rank && !primitive.input.is_same(tensor))
    copy_bytes(bytes_to_write(tensor), bytes_to_read(primitive.input), tensor.nbytes(), stream_);
  const bool has_root = layout_.gpu_of(root) == gpu_;
  if (has_root) on_this_gpu(in_place(kBroadcast, tensor, layout_.seat_of(root)));
  across_gpus(std::array{in_place(kBroadcast, tensor, layout_.gpu_of(root))});
  if (!has_root) on_this_gpu(in_place(kBroadcast, tensor));
}

void Launcher::all_gather(const Primitive& primitive) {
  using enum Primitive::Kind;
  const auto bytes = static_cast<std::int64_t>(primitive.input.nbytes());
  const int first = layout_.members_on(gpu_).front();
  std::vector<Primitive> gather = {{.kind = kSend, .input = primitive.input, .peer = first}};
  std::vector<Primitive> broadcasts;
  for (int member = 0; member < group_.size() && group_.rank == first; ++member) {
    const at::Tensor piece = view_of_memory(primitive.output, at::kByte, {bytes}, member * bytes);
    if (layout_.gpu_of(member) == gpu_)
      gather.push_back({.kind = kRecv, .output = piece, .peer = member});
    broadcasts.push_back(in_place(kBroadcast, piece, layout_.gpu_of(member)));
  }
  transfer(std::move(gather), false);
  across_gpus(broadcasts);
  on_this_gpu(in_place(kBroadcast, primitive.output));
}

// All members take the bridges in the same order, and their own GPU last, so they cannot deadlock.
void Launcher::transfer(std::vector<Primitive> transfers, bool independent) {
  copy_own_transfers(transfers, group_.rank, stream_);
  std::vector<Primitive> local;
  std::map<Layout::Bridge, std::vector<Primitive>> remote;
  for (Primitive& each : transfers) {
    if (layout_.gpu_of(each.peer) == gpu_) {
      each.peer = layout_.seat_of(each.peer);
      local.push_back(std::move(each));
    } else {
      const Layout::Bridge bridge = layout_.bridge_between(group_.rank, each.peer);
      each.peer = bridges_.rank_in(bridge, each.peer);
      remote[bridge].push_back(std::move(each));
    }
  }

  const bool forks = independent && remote.size() + (local.empty() ? 0 : 1) > 1;
  std::vector<std::shared_ptr<DeviceWork>> works;
  works.reserve(remote.size());
  for (const auto& [bridge, primitives] : remote) {
    works.push_back(bridges_.launch(
        bridge, {primitives, launch_->current, launch_->deadline, launch_->sequence, !forks}));
  }
  if (!local.empty()) transfers_->enqueue(local, independent, stream_);
  for (const auto& work : works) {
    if (forks) work->order(launch_->current, launch_->deadline);
  }
}

void Launcher::on_this_gpu(const Primitive& primitive) {
  if (collectives_) collectives_->enqueue(primitive, stream_);
}

void Launcher::across_gpus(std::span<const Primitive> primitives) {
  if (layout_.seat_of(group_.rank) == 0)
    bridges_.launch({}, {primitives, launch_->current, launch_->deadline, launch_->sequence, true});
}

}  // namespace rankmesh::detail::ipc
