// A Group behind c10d's interface. Each method becomes the same task that Group would make, so
// callers of torch() get lazy connection, safe inputs and the checks too.

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/core/group_impl.h"
#include "rankmesh/comm/core/joined.h"
#include "rankmesh/comm/group.h"
#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/layout.h"
#include "rankmesh/comm/ops/ops.h"

namespace rankmesh {
namespace detail {
namespace {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using TensorLists = std::vector<Tensors>;

class TorchWork final : public c10d::Work {
 public:
  TorchWork(std::shared_ptr<Completion> completion, Tensors outputs)
      : completion_(std::move(completion)), outputs_(std::move(outputs)) {}

  bool isCompleted() override { return completion_->ready(); }
  Tensors result() override { return outputs_; }
  void synchronize() override { completion_->wait(); }

  /// As with c10d's backends, giving a timeout blocks the host, and running into it harms nothing.
  bool wait(Duration timeout) override {
    for (const Deadline deadline(timeout); timeout != kNoTimeout && !isCompleted();) {
      if (deadline.expired())
        throw TimeoutError("the operation did not finish within " + format_duration(timeout));
      std::this_thread::sleep_for(Duration(1));
    }
    completion_->wait();
    return true;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    std::call_once(future_once_, [&] {
      std::vector<at::Device> devices;
      if (!outputs_.empty() && !outputs_[0].is_cpu()) devices.push_back(outputs_[0].device());
      future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
      completion_->when_waitable([future = future_, completion = completion_, outputs = outputs_] {
        complete(*future, *completion, outputs);
      });
    });
    return future_;
  }

 private:
  /// A future on a device stands for the stream that completes it, which must not be the caller's.
  static void complete(c10::ivalue::Future& future, Completion& completion,
                       const Tensors& outputs) {
    c10::OptionalStreamGuard side_stream;
    for (const at::Device& device : future.devices()) {
      side_stream.reset_stream(
          c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device));
    }
    try {
      completion.wait();
    } catch (const Error&) {
      return future.setError(std::current_exception());
    }
    future.markCompleted(outputs);
  }

  std::shared_ptr<Completion> completion_;
  Tensors outputs_;
  std::once_flag future_once_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

template <typename Options>
std::optional<Duration> timeout_of(const Options& options) {
  return options.timeout > Duration::zero() ? std::optional(std::min(options.timeout, kMaxTimeout))
                                            : std::nullopt;
}

template <typename Options>
ReduceOptions reduction_of(const Options& options) {
  constexpr std::array kOps = {ReduceOp::kSum,   ReduceOp::kAvg,   ReduceOp::kProduct,
                               ReduceOp::kMin,   ReduceOp::kMax,   ReduceOp::kBitAnd,
                               ReduceOp::kBitOr, ReduceOp::kBitXor};
  if (options.reduceOp.op_ >= kOps.size())
    throw ArgumentError("PREMUL_SUM is not supported; scale the tensor, then sum");
  return {kOps[options.reduceOp.op_], timeout_of(options)};
}

/// c10d takes lists where it means one item.
template <typename T>
const T& only(const std::vector<T>& items) {
  if (items.size() != 1)
    throw ArgumentError("expected a list of one item, not " + std::to_string(items.size()));
  return items[0];
}

int root_of(std::int64_t rank) {
  return static_cast<int>(std::clamp<std::int64_t>(rank, -1, kMaxWorldSize));
}

/// c10d matches the two sides of a "base" collective by their sizes alone. Gives the task `out` in
/// the shape that it expects, through a buffer if `out` has no such view.
Task into_any_shape(const at::Tensor& out, const Shape& shape,
                    const std::function<Task(const at::Tensor&)>& make) {
  if (out.sizes() == shape || out.numel() != ops::numel_of(shape) || ops::overlaps_itself(out))
    return make(out);
  const at::Tensor flat = ops::flat_output(out.detach());
  Task task = make(flat.view(shape));
  task.algorithm = [flat, out, fill = std::move(task.algorithm)](Wire& wire) {
    std::any result = fill(wire);
    ops::deliver(wire, flat, out);
    return result;
  };
  return task;
}

class TorchBackend final : public c10d::Backend {
 public:
  explicit TorchBackend(const std::shared_ptr<GroupImpl>& group)
      : Backend(group->rank, group->size()), group_(group) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "rankmesh"; }
  void setTimeout(Duration timeout) override { Group(group()).set_timeout(timeout); }
  void abort() override { group()->abort(); }
  c10::intrusive_ptr<Options> getBackendOptions() override {
    return c10::make_intrusive<Options>("rankmesh", group()->timeout());
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return submit(
        ops::broadcast(*group(), only(tensors), root_of(options.rootRank), {timeout_of(options)}),
        tensors, options);
  }
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return submit(ops::all_reduce(*group(), only(tensors), reduction_of(options)), tensors,
                  options);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override {
    return submit(ops::all_reduce_fused(*group(), tensors, reduction_of(options)), tensors,
                  options);
  }
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return submit(
        ops::reduce(*group(), only(tensors), root_of(options.rootRank), reduction_of(options)),
        tensors, options);
  }
  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    return submit(ops::barrier(*group(), {timeout_of(options)}), {}, options);
  }

  WorkPtr allgather(TensorLists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override {
    const Tensors& out = only(outputs);
    return submit(
        ops::all_gather_v(*group(), only(inputs), {ops::shapes_of(out), out, timeout_of(options)}),
        out, options);
  }
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    return submit(all_gather_task(output, input, options), {output}, options);
  }
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    Batch batch;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      batch.tasks.push_back(all_gather_task(outputs.at(i), inputs[i], options));
    return submit(std::move(batch), outputs, options.asyncOp);
  }

  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    ops::Arguments(*group(), "reduce_scatter").sends_to_each(only(inputs));
    std::vector<std::int64_t> sizes;
    for (const at::Tensor& input : inputs[0]) sizes.push_back(input.numel());
    const auto [op, timeout] = reduction_of(options);
    const auto make = [&](const at::Tensor& out) {
      return ops::reduce_scatter(*group(), ops::flat_input(inputs[0]),
                                 {op, 0, sizes, out, timeout});
    };
    return submit(into_any_shape(only(outputs), {sizes[getRank()]}, make), outputs, options);
  }
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    return submit(reduce_scatter_task(output, input, options), {output}, options);
  }
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    Batch batch;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      batch.tasks.push_back(reduce_scatter_task(outputs.at(i), inputs[i], options));
    return submit(std::move(batch), outputs, options.asyncOp);
  }

  WorkPtr gather(TensorLists& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override {
    const Tensors out = outputs.empty() ? Tensors() : only(outputs);
    const GatherOptions known{std::vector(getSize(), only(inputs).sizes().vec()), out,
                              timeout_of(options)};
    return submit(ops::gather(*group(), inputs[0], root_of(options.rootRank), known), out, options);
  }
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs,
                  const c10d::ScatterOptions& options) override {
    const ScatterOptions known{std::vector(getSize(), only(outputs).sizes().vec()), outputs[0],
                               timeout_of(options)};
    return submit(ops::scatter(*group(), inputs.empty() ? Tensors() : only(inputs),
                               root_of(options.rootRank), known),
                  outputs, options);
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override {
    return submit(
        ops::all_to_all(*group(), inputs, {ops::shapes_of(outputs), outputs, timeout_of(options)}),
        outputs, options);
  }
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input,
                        std::vector<std::int64_t>& recv_sizes,
                        std::vector<std::int64_t>& send_sizes,
                        const c10d::AllToAllOptions& options) override {
    // c10d lets each side's rows have a width of their own, so sizes are counted in elements.
    const auto elements = [&](const char* what, const std::vector<std::int64_t>& rows,
                              const at::Tensor& tensor) {
      const ops::Arguments arguments(*group(), "all_to_all");
      std::vector<std::int64_t> counts =
          arguments.shares(what, rows, tensor, arguments.dim(0, tensor));
      for (std::int64_t& count : counts)
        count *= tensor.numel() / std::max<std::int64_t>(tensor.size(0), 1);
      return counts;
    };
    const auto make = [&](const at::Tensor& out) {
      return ops::all_to_all(
          *group(), input.reshape(-1),
          {elements("the input sizes", send_sizes, input),
           elements("the output sizes", recv_sizes, output), out, timeout_of(options)});
    };
    return submit(into_any_shape(output, {output.numel()}, make), {output}, options);
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return submit(Batch{{ops::send(*group(), only(tensors), to, {}, tag)}}, tensors, true);
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return submit(Batch{{ops::recv(*group(), only(tensors), from, {}, tag)}}, tensors, true);
  }

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { coalescing_.emplace(); }
  WorkPtr endCoalescing() override {
    return submit(std::exchange(coalescing_, std::nullopt).value(), {}, true);
  }

 private:
  [[nodiscard]] std::shared_ptr<GroupImpl> group() const {
    if (auto group = group_.lock()) return group;
    throw AbortedError(
        "this process group's collection is gone; keep it while its groups are in use");
  }

  [[nodiscard]] Task all_gather_task(const at::Tensor& output, const at::Tensor& input,
                                     const c10d::AllgatherOptions& options) const {
    Shape shape = input.dim() == 0 ? Shape{1} : input.sizes().vec();
    shape[0] *= getSize();
    return into_any_shape(output, shape, [&](const at::Tensor& out) {
      return ops::all_gather(*group(), input, {0, out, timeout_of(options)});
    });
  }

  [[nodiscard]] Task reduce_scatter_task(const at::Tensor& output, const at::Tensor& input,
                                         const c10d::ReduceScatterOptions& options) const {
    const auto [op, timeout] = reduction_of(options);
    return into_any_shape(output, {input.numel() / getSize()}, [&](const at::Tensor& out) {
      return ops::reduce_scatter(*group(), input.reshape(-1), {op, 0, {}, out, timeout});
    });
  }

  template <typename Options>
  WorkPtr submit(Task task, const Tensors& outputs, const Options& options) {
    if (options.asyncOp || coalescing_) return submit(Batch{{std::move(task)}}, outputs, true);
    group()->run(std::move(task));
    return c10::make_intrusive<TorchWork>(join({}, {}), outputs);
  }

  /// While coalescing, calls are collected and have no work of their own, as on NCCL.
  WorkPtr submit(Batch batch, const Tensors& outputs, bool async) {
    if (coalescing_) {
      std::ranges::move(batch.tasks, std::back_inserter(coalescing_->tasks));
      return {};
    }
    const std::shared_ptr<Completion> completion = group()->start(std::move(batch));
    if (!async) completion->wait();
    return c10::make_intrusive<TorchWork>(completion, outputs);
  }

  std::weak_ptr<GroupImpl> group_;
  std::optional<Batch> coalescing_;
};

using ProcessGroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

ProcessGroupPtr make_process_group(const std::shared_ptr<GroupImpl>& group) {
  constexpr auto kCustom = c10d::ProcessGroup::BackendType::CUSTOM;
  auto process_group = c10::make_intrusive<c10d::ProcessGroup>(group->rank, group->size());
  const c10::intrusive_ptr<c10d::Backend> backend = c10::make_intrusive<TorchBackend>(group);
  for (const at::DeviceType device : {at::kCPU, group->device.type()})
    process_group->setBackend(device, kCustom, backend);
  process_group->setDefaultBackend(kCustom);
  process_group->setGroupName(group->name);
  return process_group;
}

}  // namespace
}  // namespace detail

c10::intrusive_ptr<c10d::ProcessGroup> Group::torch() const {
  std::call_once(impl_->torch_once, [&] {
    impl_->torch_group =
        std::make_shared<detail::ProcessGroupPtr>(detail::make_process_group(impl_));
  });
  return *std::static_pointer_cast<detail::ProcessGroupPtr>(impl_->torch_group);
}

c10::intrusive_ptr<c10d::Backend> Group::backend() const {
  const auto communicator = impl_->connect(std::nullopt);
  if (!communicator) return {};
  c10d::Backend* bare = communicator->backend();
  return bare != nullptr ? c10::intrusive_ptr<c10d::Backend>::reclaim_copy(bare)
                         : torch()->getBackend(at::kCPU);
}

}  // namespace rankmesh
