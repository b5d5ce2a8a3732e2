#include "rankmesh/comm/backends/shm/small_collective.h"

#include <algorithm>

#include "rankmesh/comm/backends/common/ring_order.h"
#include "rankmesh/comm/core/combine.h"
#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail::shm {

SmallCollective::SmallCollective(const NodeLayout& layout, int rank, LeaderRound& round,
                                 const Primitive& primitive)
    : layout_(layout),
      rank_(rank),
      round_(round),
      primitive_(primitive),
      bytes_(primitive.kind == Primitive::Kind::kScatter
                 ? primitive.output.nbytes() * layout.members()
                 : memory_of(primitive.input).size()),
      method_(choose_method()) {}

SmallCollective::Method SmallCollective::choose_method() const {
  using enum Primitive::Kind;
  const Primitive::Kind kind = primitive_.kind;
  if (kind == kBarrier || kind == kAllToAll || bytes_ > LeaderRound::kBufferBytes)
    return Method::kCompareOnly;
  if (kind == kBroadcast || kind == kScatter) return Method::kBroadcast;
  if (is_exact_reduction(primitive_)) return Method::kReduce;
  return bytes_ * layout_.places() <= LeaderRound::kBufferBytes ? Method::kGather
                                                                : Method::kCompareOnly;
}

void SmallCollective::run(HostCommunicator* leaders, const Deadline& deadline) {
  contribute();
  if (leaders != nullptr) lead(*leaders, deadline);
  round_.await_result(deadline);
  if (carries_data()) take_own_part();
}

void SmallCollective::contribute() {
  const bool has_data = carries_data() && (method_ != Method::kBroadcast || is_root());
  std::span<const std::byte> data = memory_of(primitive_.input);
  std::vector<std::byte> joined;
  if (has_data && primitive_.kind == Primitive::Kind::kScatter) {
    for (const at::Tensor& piece : primitive_.pieces)
      joined.insert(joined.end(), memory_of(piece).begin(), memory_of(piece).end());
    data = joined;
  }
  round_.contribute(CallHeader::of(primitive_).digest, data.first(has_data ? bytes_ : 0));
}

void SmallCollective::lead(HostCommunicator& leaders, const Deadline& deadline) const {
  const CallHeader header{.digest = round_.collect(deadline)};
  // If this node's members disagree, their data is not what this call expects.
  const bool has_data = carries_data() && !header.digest.has_conflict;
  Primitive step = has_data ? step_of_leaders() : Primitive{.kind = Primitive::Kind::kBarrier};
  step.header = &header;
  try {
    leaders.start(step, deadline)->wait(deadline);
  } catch (const CallsDiffer&) {
    return round_.publish(/*calls_agree=*/false);
  }
  if (has_data) keep_result(step.output);
  round_.publish(/*calls_agree=*/true);
}

Primitive SmallCollective::step_of_leaders() const {
  using enum Primitive::Kind;
  const int node = layout_.node_of(rank_);
  const int seats = static_cast<int>(layout_.members_on(node).size());
  const std::size_t places = method_ == Method::kGather ? layout_.most_seats() : 1;
  const at::Tensor block = torch_private::empty_bytes(places * bytes_);
  const std::span<std::byte> memory = memory_of(block);
  if (method_ == Method::kBroadcast) {
    const int root = primitive_.peer;
    if (layout_.node_of(root) == node)
      std::copy_n(round_.contribution_of(layout_.seat_of(root)), bytes_, memory.begin());
    return {.kind = kBroadcast, .input = block, .output = block, .peer = layout_.node_of(root)};
  }
  if (method_ == Method::kReduce) {
    const at::ScalarType dtype = primitive_.input.scalar_type();
    std::copy_n(round_.contribution_of(0), bytes_, memory.begin());
    for (int seat = 1; seat < seats; ++seat)
      combine(memory, memory.data(), round_.contribution_of(seat), dtype, primitive_.op);
    const at::Tensor values = flat_view(block, dtype);
    return {.kind = kAllReduce, .input = values, .output = values, .op = primitive_.op};
  }
  for (int seat = 0; seat < seats; ++seat)
    std::copy_n(round_.contribution_of(seat), bytes_, memory.data() + (seat * bytes_));
  std::ranges::fill(memory.subspan(seats * bytes_), std::byte{});
  return {kAllGather, block, torch_private::empty_bytes(layout_.places() * bytes_)};
}

void SmallCollective::keep_result(const at::Tensor& output) const {
  const std::span<std::byte> memory = memory_of(output);
  if (method_ != Method::kGather) return void(std::ranges::copy(memory, round_.result()));
  const auto values_of = [&](int member) -> const std::byte* {
    return memory.data() + (layout_.place_of(member) * bytes_);
  };
  if (primitive_.reduces()) {
    return RingOrder(primitive_.input, layout_.members(), primitive_.op)
        .reduce(values_of, 0, bytes_, round_.result(), round_.result());
  }
  for (int member = 0; member < layout_.members(); ++member)
    std::copy_n(values_of(member), bytes_, round_.result() + (member * bytes_));
}

void SmallCollective::take_own_part() const {
  using enum Primitive::Kind;
  const auto take = [&](const at::Tensor& tensor, std::size_t part) {
    const std::span<std::byte> to = memory_of(tensor);
    std::copy_n(round_.result() + (part * to.size()), to.size(), to.begin());
  };
  const Primitive::Kind kind = primitive_.kind;
  if (kind == kGather) {
    for (std::size_t part = 0; const at::Tensor& piece : primitive_.pieces) take(piece, part++);
  } else if (kind == kScatter || kind == kReduceScatter) {
    take(primitive_.output, rank_);
  } else if (kind != (is_root() ? kBroadcast : kReduce)) {
    take(primitive_.output, 0);
  }
}

}  // namespace rankmesh::detail::shm
