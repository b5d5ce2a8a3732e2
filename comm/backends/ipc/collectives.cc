#include "rankmesh/comm/backends/ipc/collectives.h"

#include <ATen/ops/amax.h>
#include <ATen/ops/amin.h>
#include <ATen/ops/mean.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/prod.h>
#include <ATen/ops/sum.h>

namespace rankmesh::detail::ipc {

namespace {

/// Reduces the rows of `stacked` with one kernel. Every member runs the same kernel on the same
/// memory, so all get the same bits.
void reduce_rows(at::Tensor result, const at::Tensor& stacked, ReduceOp op) {
  const at::ScalarType dtype = result.scalar_type();
  switch (op.kind()) {
    case ReduceOp::kSum:
      at::sum_out(result, stacked, {0}, false, dtype);
      break;
    case ReduceOp::kAvg:
      at::mean_out(result, stacked, {0}, false, dtype);
      break;
    case ReduceOp::kProduct:
      at::prod_out(result, stacked, 0, false, dtype);
      break;
    case ReduceOp::kMin:
      at::amin_out(result, stacked, {0});
      break;
    case ReduceOp::kMax:
      at::amax_out(result, stacked, {0});
      break;
    default:
      throw std::logic_error("a bitwise reduction reached the ipc backend");
  }
}

}  // namespace

void in_parts(std::int64_t total, std::int64_t most,
              c10::function_ref<void(std::int64_t, std::int64_t)> step) {
  for (std::int64_t offset = 0; offset < total || offset == 0; offset += most)
    step(offset, std::min(most, total - offset));
}

void Collectives::enqueue(const Primitive& primitive, cudaStream_t stream) {
  stream_ = stream;
  if (primitive.reduces()) {
    reduce(primitive);
  } else if (primitive.kind == Primitive::Kind::kBroadcast) {
    broadcast(primitive);
  } else if (primitive.kind == Primitive::Kind::kAllGather) {
    all_gather(primitive);
  } else {
    run_round([](std::byte* /*half*/) {});
  }
  staging_.flags().await_gate(stream);
}

std::byte* Collectives::run_round(c10::function_ref<void(std::byte*)> stage) {
  constexpr Flags::Counter kRound = Flags::Counter::kRound;
  const auto for_each_peer = [&](const auto& step) {
    for (int peer = 0; peer < staging_.size(); ++peer) {
      if (peer != staging_.rank()) step(peer);
    }
  };
  Flags& flags = staging_.flags();
  std::byte* half = staging_.half(++rounds_);
  for_each_peer([&](int peer) { flags.promise(kRound, peer, rounds_); });
  stage(half);
  for_each_peer([&](int peer) { flags.signal(kRound, peer, rounds_, stream_); });
  for_each_peer([&](int peer) { flags.await(kRound, peer, rounds_, stream_); });
  return half;
}

// The input is a matrix with a row for each distinct result: one for each member in a
// reduce-scatter, and a single one otherwise. A round stages some of its columns.
void Collectives::reduce(const Primitive& primitive) {
  const bool scatters = primitive.kind == Primitive::Kind::kReduceScatter;
  const bool gets_result =
      primitive.kind != Primitive::Kind::kReduce || primitive.peer == staging_.rank();
  const at::Tensor& input = primitive.input;
  const at::ScalarType dtype = input.scalar_type();
  const std::int64_t item = input.element_size();
  const std::int64_t rows = scatters ? staging_.size() : 1;
  const std::int64_t columns = input.numel() / rows;
  // Rows and slots of whole words let the kernels use their widest loads.
  constexpr std::int64_t kWord = 16;
  const auto most = static_cast<std::int64_t>(staging_.slot_bytes()) / rows / kWord * kWord / item;

  in_parts(columns, most, [&](std::int64_t first, std::int64_t count) {
    // The round's slots lie end to end, so that a small reduction touches few pages.
    const std::int64_t slot = ((rows * count * item) + kWord - 1) / kWord * kWord;
    std::byte* half = run_round([&](std::byte* free_half) {
      std::byte* own = free_half + (staging_.rank() * slot);
      if (primitive.factor.defined()) {
        at::Tensor staged = tensor_at(own, {rows, count}, {count, 1}, input.options());
        at::mul_out(staged, view_of_memory(input, dtype, {rows, columns}).narrow(1, first, count),
                    primitive.factor);
      } else if (count == columns) {
        copy_bytes(own, bytes_to_read(input), input.nbytes(), stream_);
      } else {
        for (std::int64_t row = 0; row < rows; ++row) {
          copy_bytes(own + (row * count * item),
                     bytes_to_read(input) + (((row * columns) + first) * item), count * item,
                     stream_);
        }
      }
    });
    if (!gets_result || count == 0) return;
    std::byte* own_row = half + (scatters ? staging_.rank() * count * item : 0);
    reduce_rows(view_of_memory(primitive.output, dtype, {count}, first),
                tensor_at(own_row, {staging_.size(), count}, {slot / item, 1}, input.options()),
                primitive.op);
  });
}

void Collectives::broadcast(const Primitive& primitive) {
  const bool is_root = primitive.peer == staging_.rank();
  const auto total = static_cast<std::int64_t>(primitive.output.nbytes());
  const auto most = static_cast<std::int64_t>(staging_.slot_bytes()) * staging_.size();
  in_parts(total, most, [&](std::int64_t offset, std::int64_t bytes) {
    const std::byte* half = run_round([&](std::byte* free_half) {
      if (is_root) copy_bytes(free_half, bytes_to_read(primitive.input) + offset, bytes, stream_);
    });
    if (!is_root || !primitive.input.is_same(primitive.output))
      copy_bytes(bytes_to_write(primitive.output) + offset, half, bytes, stream_);
  });
}

void Collectives::all_gather(const Primitive& primitive) {
  const auto total = static_cast<std::int64_t>(primitive.input.nbytes());
  const auto most = static_cast<std::int64_t>(staging_.slot_bytes());
  std::byte* output = bytes_to_write(primitive.output);
  in_parts(total, most, [&](std::int64_t offset, std::int64_t bytes) {
    const std::byte* half = run_round([&](std::byte* free_half) {
      copy_bytes(free_half + (staging_.rank() * bytes), bytes_to_read(primitive.input) + offset,
                 bytes, stream_);
    });
    if (bytes == total) return copy_bytes(output, half, bytes * staging_.size(), stream_);
    for (int member = 0; member < staging_.size(); ++member)
      copy_bytes(output + (member * total) + offset, half + (member * bytes), bytes, stream_);
  });
}

}  // namespace rankmesh::detail::ipc
