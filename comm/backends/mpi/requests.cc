#include "rankmesh/comm/backends/mpi/requests.h"

#include <array>
#include <thread>
#include <utility>

#include <ATen/ops/from_blob.h>

#include "rankmesh/comm/core/combine.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

template <at::ScalarType Dtype, ReduceOp::Kind Op>
void reduce_with_aten(void* in, void* in_out, int* count,
                      MPI_Datatype* /*type*/) {  // NOLINT(readability-non-const-parameter)
  const at::Tensor total = at::from_blob(in_out, {*count}, Dtype);
  combine(total, at::from_blob(in, {*count}, Dtype), total, Op);
}

template <at::ScalarType Dtype>
MPI_Op aten_op(ReduceOp op) {
  static const auto kOps = [] {
    std::array<MPI_Op, 4> ops{};
    MPI_Op_create(reduce_with_aten<Dtype, ReduceOp::kSum>, /*commute=*/1, &ops[ReduceOp::kSum]);
    MPI_Op_create(reduce_with_aten<Dtype, ReduceOp::kProduct>, 1, &ops[ReduceOp::kProduct]);
    MPI_Op_create(reduce_with_aten<Dtype, ReduceOp::kMin>, 1, &ops[ReduceOp::kMin]);
    MPI_Op_create(reduce_with_aten<Dtype, ReduceOp::kMax>, 1, &ops[ReduceOp::kMax]);
    return ops;
  }();
  return kOps.at(op.kind());
}

}  // namespace

// Some reductions use ATen in place of MPI's own operators. MPI has no 16-bit floats, Open MPI's
// vectorised sums of bytes saturate where torch's wrap around, and its minimum and maximum may drop
// a NaN.
std::pair<MPI_Datatype, MPI_Op> mpi_reduction(at::ScalarType dtype, ReduceOp op) {
  const std::array<MPI_Op, 8> ops = {MPI_SUM,     MPI_PROD, MPI_MIN, MPI_MAX,
                                     MPI_OP_NULL, MPI_BAND, MPI_BOR, MPI_BXOR};
  MPI_Op own = ops.at(op.kind());
  const bool compares = op == ReduceOp::kMin || op == ReduceOp::kMax;
  switch (dtype) {
    case at::kHalf:
      return {MPI_UINT16_T, aten_op<at::kHalf>(op)};
    case at::kBFloat16:
      return {MPI_UINT16_T, aten_op<at::kBFloat16>(op)};
    case at::kByte:
      return {MPI_UINT8_T, op.is_bitwise() ? own : aten_op<at::kByte>(op)};
    case at::kChar:
      return {MPI_INT8_T, op.is_bitwise() ? own : aten_op<at::kChar>(op)};
    case at::kInt:
      return {MPI_INT32_T, own};
    case at::kLong:
      return {MPI_INT64_T, own};
    case at::kFloat:
      return {MPI_FLOAT, compares ? aten_op<at::kFloat>(op) : own};
    default:
      TORCH_INTERNAL_ASSERT(dtype == at::kDouble);
      return {MPI_DOUBLE, compares ? aten_op<at::kDouble>(op) : own};
  }
}

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw PeerError("MPI failed: " + std::string(text.data(), length));
}

// Spins for as long as a prompt peer would take, then yields the core, and in a long wait mostly
// sleeps.
void MpiRequests::wait() {
  using namespace std::chrono_literals;
  constexpr int kTestsPerCheck = 32;
  constexpr int kSleepDivisor = 256;
  std::optional<Deadline::Clock::time_point> start;
  while (true) {
    for (int test = 0, done = 0; test < kTestsPerCheck; ++test) {
      check_mpi(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                            MPI_STATUSES_IGNORE));
      if (done != 0) return requests_.clear();
    }
    if (aborted_) throw AbortedError("aborted");
    const auto now = Deadline::Clock::now();
    if (now >= deadline_.at()) throw timeout_error(deadline_);
    if (!start) start = now;
    const std::chrono::nanoseconds waited = now - *start;
    if (waited < 10ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / kSleepDivisor, 1ms));
    }
  }
}

MpiBytes::MpiBytes(std::size_t bytes) {
  if (std::in_range<int>(bytes)) {
    count = static_cast<int>(bytes);
    return;
  }
  constexpr std::size_t kBlock = 1 << 30;
  std::array<MPI_Datatype, 2> types = {MPI_DATATYPE_NULL, MPI_BYTE};
  check_mpi(MPI_Type_contiguous(kBlock, MPI_BYTE, types.data()));
  const std::array counts = {static_cast<int>(bytes / kBlock), static_cast<int>(bytes % kBlock)};
  const std::array<MPI_Aint, 2> offsets = {0, static_cast<MPI_Aint>(bytes - counts[1])};
  check_mpi(MPI_Type_create_struct(2, counts.data(), offsets.data(), types.data(), &type));
  check_mpi(MPI_Type_commit(&type));
  MPI_Type_free(types.data());
}

MpiBytes::~MpiBytes() {
  if (type != MPI_BYTE) MPI_Type_free(&type);
}

}  // namespace rankmesh::detail
