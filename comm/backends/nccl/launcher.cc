#include "rankmesh/comm/backends/nccl/launcher.h"

#include <array>

#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include "rankmesh/comm/backends/nccl/memory.h"
#include "rankmesh/comm/backends/nccl/profiling.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

using Kind = Primitive::Kind;

/// Data that is not reduced is passed as bytes, which is how NCCL moves it anyway.
constexpr ncclDataType_t kBytes = ncclUint8;

ncclDataType_t nccl_type(at::ScalarType dtype) {
  // clang-format off
  switch (dtype) {
    case at::kFloat: return ncclFloat32;
    case at::kBFloat16: return ncclBfloat16;
    case at::kHalf: return ncclFloat16;
    case at::kDouble: return ncclFloat64;
    case at::kByte: return ncclUint8;
    case at::kChar: return ncclInt8;
    case at::kInt: return ncclInt32;
    case at::kLong: return ncclInt64;
    default: throw std::logic_error("NCCL was asked to reduce a dtype that it does not have");
  }
  // clang-format on
}

/// Returns whether the primitive may take several NCCL calls, and so needs an NCCL group around it.
bool is_made_of_transfers(const Primitive& primitive) {
  return primitive.kind == Kind::kGather || primitive.kind == Kind::kScatter ||
         primitive.kind == Kind::kAllToAll;
}

}  // namespace

std::shared_ptr<DeviceWork> NcclLauncher::launch(const DeviceLaunch& launch) try {
  const std::scoped_lock lock(state_->launching);
  cudaStream_t current = c10::cuda::CUDAStream(launch.current).stream();
  cudaStream_t stream = launch.in_stream ? current : own_stream_;
  const bool captured = graphs_.note_if_capturing(current);
  if (is_first_use(launch.primitives) && !captured) make_room_for_nccl();

  auto work = std::make_shared<CudaWork>(state_, launch.timed, captured);
  work->begin(current, stream);
  for (const Primitive& primitive : launch.primitives) prepare(primitive, stream);
  // CUDA may have blocked this thread for so long that an abort has freed the communicator
  // meanwhile.
  if (state_->is_closing) throw AbortedError("aborted");
  if (at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
    issue_under_profiler(group_, launch, [&] { issue_all(launch.primitives, stream); });
  } else {
    issue_all(launch.primitives, stream);
  }
  work->end(stream);
  return work;
} catch (const PeerError& failure) {
  throw_if_out_of_memory(failure, group_);
  throw;
}

bool NcclLauncher::is_first_use(std::span<const Primitive> primitives) {
  bool is_first = false;
  const auto use = [&](auto was_used) {
    is_first |= !was_used;
    was_used = true;
  };
  for (const Primitive& each : primitives) {
    use(kind_was_used_[static_cast<std::size_t>(each.kind)]);
    if (each.is_transfer())
      use(peer_was_used_[(2 * each.peer) + (each.kind == Kind::kSend ? 1 : 0)]);
  }
  return is_first;
}

void NcclLauncher::prepare(const Primitive& primitive, cudaStream_t stream) {
  // Nobody reads the result of a barrier's all-reduce, so its buffer is left uninitialised.
  if (primitive.kind == Kind::kBarrier && !barrier_buffer_.defined())
    barrier_buffer_ = at::empty({1}, at::dtype(at::kFloat).device(group_.device));
  const bool gathers = primitive.kind == Kind::kGather;
  if ((!gathers && primitive.kind != Kind::kScatter) || primitive.peer != group_.rank) return;
  const at::Tensor& from = gathers ? primitive.input : primitive.pieces[group_.rank];
  const at::Tensor& to = gathers ? primitive.pieces[group_.rank] : primitive.output;
  check_cuda(cudaMemcpyAsync(to.mutable_data_ptr(), from.const_data_ptr(), to.nbytes(),
                             cudaMemcpyDeviceToDevice, stream));
}

void NcclLauncher::issue_all(std::span<const Primitive> primitives, cudaStream_t stream) {
  const auto forget_ops = c10::make_scope_exit([&] {
    for (const ncclRedOp_t op : made_ops_) {
      if (!state_->is_closing) nccl_.RedOpDestroy(op, state_->communicator);
    }
    made_ops_.clear();
  });
  ncclResult_t result = ncclSuccess;
  if (primitives.size() == 1 && !is_made_of_transfers(primitives.front())) {
    result = issue(primitives.front(), stream);
  } else {
    check_nccl(nccl_.GroupStart());
    // A group that stayed open would swallow this thread's later calls, on every communicator.
    auto end_if_thrown = c10::make_scope_exit([&] { nccl_.GroupEnd(); });
    for (const Primitive& primitive : primitives) check_nccl(issue(primitive, stream));
    end_if_thrown.release();
    result = nccl_.GroupEnd();
  }
  // A non-blocking communicator may not have enqueued the kernel yet, so wait until it has.
  finish_nccl_call(result, state_->communicator, state_->is_closing);
}

ncclResult_t NcclLauncher::issue(const Primitive& primitive, cudaStream_t stream) {
  const at::Tensor& input = primitive.input;
  const at::Tensor& output = primitive.output;
  ncclComm_t communicator = state_->communicator;
  switch (primitive.kind) {
    case Kind::kAllReduce:
    case Kind::kReduce:
    case Kind::kReduceScatter:
      return issue_reduction(primitive, stream);
    case Kind::kBroadcast: {
      // NCCL does not write the root's tensor. Asking for a mutable pointer would needlessly copy a
      // copy-on-write tensor.
      const bool is_only_read = primitive.peer == group_.rank && input.is_same(output);
      void* to =
          is_only_read ? const_cast<void*>(input.const_data_ptr()) : output.mutable_data_ptr();
      return nccl_.Broadcast(input.const_data_ptr(), to, output.nbytes(), kBytes, primitive.peer,
                             communicator, stream);
    }
    case Kind::kAllGather:
      return nccl_.AllGather(input.const_data_ptr(), output.mutable_data_ptr(), input.nbytes(),
                             kBytes, communicator, stream);
    case Kind::kGather:
    case Kind::kScatter:
      issue_rooted(primitive, stream);
      return ncclSuccess;
    case Kind::kAllToAll:
      return issue_all_to_all(primitive, stream);
    case Kind::kSend:
      return nccl_.Send(input.const_data_ptr(), input.nbytes(), kBytes, primitive.peer,
                        communicator, stream);
    case Kind::kRecv:
      return nccl_.Recv(output.mutable_data_ptr(), output.nbytes(), kBytes, primitive.peer,
                        communicator, stream);
    case Kind::kBarrier:
      break;
  }
  void* buffer = barrier_buffer_.mutable_data_ptr();
  return nccl_.AllReduce(buffer, buffer, 1, ncclFloat32, ncclSum, communicator, stream);
}

ncclResult_t NcclLauncher::issue_reduction(const Primitive& primitive, cudaStream_t stream) {
  constexpr std::array kOps = {ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  ncclComm_t communicator = state_->communicator;
  const ncclDataType_t type = nccl_type(primitive.output.scalar_type());
  ncclRedOp_t op = kOps.at(primitive.op.kind());
  if (primitive.factor.defined()) {
    const at::Tensor factor = primitive.factor.to(primitive.output.scalar_type());
    check_nccl(nccl_.RedOpCreatePreMulSum(
        &op, factor.mutable_data_ptr(), type,
        factor.is_cpu() ? ncclScalarHostImmediate : ncclScalarDevice, communicator));
    made_ops_.push_back(op);
  }
  void* output = primitive.output.mutable_data_ptr();
  const void* input = primitive.input.const_data_ptr();
  const auto count = static_cast<std::size_t>(primitive.output.numel());
  if (primitive.kind == Kind::kAllReduce)
    return nccl_.AllReduce(input, output, count, type, op, communicator, stream);
  if (primitive.kind == Kind::kReduce)
    return nccl_.Reduce(input, output, count, type, op, primitive.peer, communicator, stream);
  return nccl_.ReduceScatter(input, output, count, type, op, communicator, stream);
}

void NcclLauncher::issue_rooted(const Primitive& primitive, cudaStream_t stream) const {
  const bool gathers = primitive.kind == Kind::kGather;
  const at::Tensor& own = gathers ? primitive.input : primitive.output;
  const auto transfer = [&](const at::Tensor& tensor, int peer, bool sends) {
    check_nccl(sends ? nccl_.Send(tensor.const_data_ptr(), tensor.nbytes(), kBytes, peer,
                                  state_->communicator, stream)
                     : nccl_.Recv(tensor.mutable_data_ptr(), tensor.nbytes(), kBytes, peer,
                                  state_->communicator, stream));
  };
  if (primitive.peer != group_.rank) return transfer(own, primitive.peer, gathers);
  for (int member = 0; member < size_; ++member) {
    if (member != group_.rank) transfer(primitive.pieces[member], member, !gathers);
  }
}

ncclResult_t NcclLauncher::issue_all_to_all(const Primitive& primitive, cudaStream_t stream) const {
  ncclComm_t communicator = state_->communicator;
  const auto exchange = [&](int member, const void* from, std::size_t sent, void* to,
                            std::size_t received) {
    check_nccl(nccl_.Send(from, sent, kBytes, member, communicator, stream));
    check_nccl(nccl_.Recv(to, received, kBytes, member, communicator, stream));
  };
  if (!primitive.arriving.empty()) {
    for (int member = 0; member < size_; ++member) {
      const at::Tensor& from = primitive.pieces[member];
      const at::Tensor& to = primitive.arriving[member];
      exchange(member, from.const_data_ptr(), from.nbytes(), to.mutable_data_ptr(), to.nbytes());
    }
    return ncclSuccess;
  }
  const auto* from = static_cast<const std::byte*>(primitive.input.const_data_ptr());
  auto* to = static_cast<std::byte*>(primitive.output.mutable_data_ptr());
  const std::size_t share = primitive.input.nbytes() / size_;
  const bool is_even = primitive.send_counts.empty();
  if (is_even && nccl_.AlltoAll != nullptr)
    return nccl_.AlltoAll(from, to, share, kBytes, communicator, stream);
  for (int member = 0; member < size_; ++member) {
    const std::size_t sent = is_even ? share : primitive.send_counts[member];
    const std::size_t received = is_even ? share : primitive.recv_counts[member];
    exchange(member, from, sent, to, received);
    from += sent;
    to += received;
  }
  return ncclSuccess;
}

}  // namespace rankmesh::detail
