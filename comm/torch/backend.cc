#include "rankmesh/comm/torch/backend.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/version.h>

#include "rankmesh/comm/core/joined.h"
#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/runtime/suspension.h"
#include "rankmesh/comm/torch/gloo_compat.h"
#include "rankmesh/comm/torch/options.h"
#include "rankmesh/comm/torch/process_group.h"
#include "rankmesh/comm/torch/tasks.h"
#include "rankmesh/comm/torch/work.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using TensorLists = std::vector<Tensors>;

c10d::OpType op_type_of(Operation operation) {
  using enum c10d::OpType;
  // clang-format off
  switch (operation) {
    case Operation::kAllReduce: return ALLREDUCE;
    case Operation::kAllReduceFused: return ALLREDUCE_COALESCED;
    case Operation::kReduce: return REDUCE;
    case Operation::kReduceScatter: return _REDUCE_SCATTER_BASE;
    case Operation::kBroadcast: return BROADCAST;
    case Operation::kBarrier: return BARRIER;
    case Operation::kAllGather: return _ALLGATHER_BASE;
    case Operation::kAllGatherV: return ALLGATHER;
    case Operation::kGather: return GATHER;
    case Operation::kScatter: return SCATTER;
    case Operation::kAllToAll: return ALLTOALL_BASE;
    case Operation::kSend: return SEND;
    case Operation::kRecv: return RECV;
    default: return COALESCED;
  }
  // clang-format on
}

/// Returns the only item of a list. c10d passes lists even where it allows just one item.
template <typename T>
const T& only(const std::vector<T>& items) {
  if (items.size() != 1)
    throw ArgumentError("expected a list of one item, not " + std::to_string(items.size()));
  return items[0];
}

/// Makes a batch with one task for each pair of an output and an input.
template <typename Make>
Batch pairwise(const Tensors& outputs, const Tensors& inputs, const Make& make) {
  if (outputs.size() != inputs.size())
    throw ArgumentError("the lists of outputs and of inputs differ in length");
  Batch batch;
  std::ranges::transform(outputs, inputs, std::back_inserter(batch.tasks), make);
  return batch;
}

std::span<Task> tasks_of(Task& task) {
  return {&task, 1};
}

std::span<Task> tasks_of(Batch& batch) {
  return batch.tasks;
}

/// The calls that have been collected since startCoalescing().
struct Coalesced {
  std::vector<Task> collectives;
  std::vector<Transfer> transfers;
  std::vector<int> tags;
  TensorList outputs;
  bool async = false;
  /// The first error among the calls. endCoalescing() throws it, because torch's coalescing manager
  /// does not clean up if an exception comes earlier.
  std::exception_ptr refusal;
};

class TorchBackend final : public c10d::Backend {
 public:
  TorchBackend(const std::shared_ptr<GroupImpl>& group, c10::DeviceType device)
      : Backend(group->rank, group->size()), group_(group), device_(device) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "rankmesh"; }
  void setTimeout(Duration timeout) override { group()->set_timeout(timeout); }
  void enableCollectivesTiming() override { group()->timing = true; }
  void eagerConnectSingleDevice(at::Device /*device*/) override { group()->connect(std::nullopt); }
  void abort() override { group()->abort(); }
  void shutdown() override {
    if (const auto group = group_.lock(); group && group->is_temporary) group->release();
  }
  std::uint64_t getSequenceNumberForGroup() override {
    return device_ == at::kCUDA ? group()->device_collectives : sequence_;
  }
  c10::intrusive_ptr<Options> getBackendOptions() override {
    return c10::make_intrusive<Options>("rankmesh", group()->channels()->timeout());
  }
  c10d::ErrorType getError() override {
    using enum c10d::ErrorType;
    const std::exception_ptr failure = group()->channels()->cause();
    return !failure ? SUCCESS : is_timeout(failure) ? TIMEOUT : COMM_ERROR;
  }

  void registerOnCompletionHook(
      std::function<void(std::shared_ptr<c10d::WorkInfo>)>&& hook) override {
    group()->timing = true;
    group()->observers->set_completion_hook([hook = std::move(hook)](const Record& call) {
      hook(std::make_shared<c10d::WorkInfo>(op_type_of(call.operation()), call.sequence,
                                            call.started(), call.ended(), call.device_time()));
    });
  }
  void waitForPendingWorks() override { group()->channels()->finish_device_work(); }

  c10::intrusive_ptr<Backend> shrink(const Shape& /*without*/, int /*flags*/,
                                     const c10::intrusive_ptr<Options>& /*options*/) override {
    refuse_feature("torch's shrink_group", kUseRegroup);
  }
  c10::intrusive_ptr<Backend> merge(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                    const c10::intrusive_ptr<Options>& /*options*/,
                                    const int& /*rank*/, const int& /*size*/) override {
    refuse_feature("torch's merge_remote_group", "use rankmesh's join_jobs()");
  }

#if TORCH_VERSION_MINOR >= 12
  /// As on torch's own groups, this makes NCCL move the memory of this one group to the host.
  void suspend() override {
    const std::shared_ptr<Channels> channels = group()->channels();
    if (channels->is_suspended()) return;
    channels->set_suspended(true);
    Suspension suspension(*group());
    if (!suspension.objection().empty()) {
      channels->set_suspended(false);
      throw ArgumentError("cannot suspend: " + suspension.objection());
    }
    suspension.free();
    suspension_ = std::move(suspension);
  }
  void resume() override {
    if (!suspension_) return;
    std::exchange(suspension_, std::nullopt)->restore();
    group()->channels()->set_suspended(false);
  }
#endif
#if TORCH_VERSION_MINOR >= 14
  void addEphemeralTimeout(const Duration& extension) override {
    // A process group calls this on the backend of each of its devices, so count only one of them.
    if (device_ == group()->device.type()) group()->timeout_extensions.add(extension);
  }
  void registerAbortHook(std::int64_t id, c10d::AbortHook hook) override {
    group()->observers->set_failure_hook(id, std::move(hook));
  }
  void unregisterAbortHook(std::int64_t id) override {
    if (const auto group = group_.lock()) group->observers->set_failure_hook(id, {});
  }
  WorkPtr reconfigure(const c10d::ReconfigureOptions& /*options*/) override {
    refuse_feature("torch's reconfigure", kUseRegroup);
  }
#endif
#if TORCH_VERSION_MINOR >= 15
  bool supportsAbortHooks() const override { return true; }
#endif
#if TORCH_VERSION_MINOR >= 16
  bool collectivesTimingEnabled() const override { return device_ == at::kCUDA && group()->timing; }
#endif

  /// c10d calls split() on the backend of each device, with the same store. The store identifies
  /// the request, so all those calls return backends of the same new group.
  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    const std::shared_ptr<const void> request(store.get(), [store](const void* /*kept*/) {});
    const auto made = group()->split(request, ranks,
                                     timeout_of(*options).value_or(group()->channels()->timeout()));
    return made ? torch_group(*made)->getBackend(device_) : nullptr;
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return submit(tensors, options.asyncOp, [&](const GroupInfo& group) {
      return ops::broadcast(group, only(tensors), root_of(options.rootRank), {timeout_of(options)});
    });
  }
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return submit(tensors, options.asyncOp, [&](const GroupInfo& group) {
      const auto [how, factor] = reduce_arguments_of(options);
      if (only(tensors).is_sparse())
        return torch_tasks::all_reduce_sparse(group, tensors[0], {how, factor});
      return ops::all_reduce(group, tensors[0], how, factor);
    });
  }
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override {
    return submit(tensors, options.asyncOp, [&](const GroupInfo& group) {
      const auto [how, factor] = reduce_arguments_of(options);
      return ops::all_reduce_fused(group, tensors, how, factor);
    });
  }
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return submit(tensors, options.asyncOp, [&](const GroupInfo& group) {
      const auto [how, factor] = reduce_arguments_of(options);
      return ops::reduce(group, only(tensors), root_of(options.rootRank), how, factor);
    });
  }
  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    return submit({}, options.asyncOp, [&](const GroupInfo& group) {
      return ops::barrier(group, {timeout_of(options)});
    });
  }
  void monitoredBarrier(const c10d::BarrierOptions& options, bool name_all) override {
    const bool is_set = options.timeout >= Duration::zero();
    monitored_barrier(*group(), is_set ? options.timeout : group()->channels()->timeout(),
                      name_all);
  }

  WorkPtr allgather(TensorLists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override {
    const at::TensorList out = outputs.empty() ? at::TensorList() : outputs[0];
    const auto make = [&](const GroupInfo& group) {
      return ops::all_gather_v(group, only(inputs),
                               {ops::shapes_of(only(outputs)), outputs[0], timeout_of(options)});
    };
    // ProcessGroupNCCL's future holds the outputs as one stacked tensor, and DDP's quantizing hooks
    // rely on that.
    const bool stacks = std::ranges::all_of(
        out, [&](const at::Tensor& each) { return each.is_cuda() && each.is_same_size(out[0]); });
    return submit(out, options.asyncOp, make, stacks);
  }
  WorkPtr allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override {
    const auto all = std::views::join(outputs);
    return submit(Tensors(all.begin(), all.end()), options.asyncOp, [&](const GroupInfo& group) {
      return torch_tasks::all_gather_each(group, outputs, inputs, {timeout_of(options)});
    });
  }
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    return submit(output, options.asyncOp, [&](const GroupInfo& group) {
      return torch_tasks::all_gather(group, output, input, {timeout_of(options)});
    });
  }
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    return submit(outputs, options.asyncOp, [&](const GroupInfo& group) {
      return pairwise(outputs, inputs, [&](const at::Tensor& output, const at::Tensor& input) {
        return torch_tasks::all_gather(group, output, input, {timeout_of(options)});
      });
    });
  }

  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ReduceScatterOptions& options) override {
    return submit(outputs, options.asyncOp, [&](const GroupInfo& group) {
      return torch_tasks::reduce_scatter(group, only(outputs), only(inputs),
                                         reduce_arguments_of(options));
    });
  }
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    return submit(output, options.asyncOp, [&](const GroupInfo& group) {
      return torch_tasks::reduce_scatter(group, output, input, reduce_arguments_of(options));
    });
  }
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    return submit(outputs, options.asyncOp, [&](const GroupInfo& group) {
      return pairwise(outputs, inputs, [&](const at::Tensor& output, const at::Tensor& input) {
        return torch_tasks::reduce_scatter(group, output, input, reduce_arguments_of(options));
      });
    });
  }

  WorkPtr gather(TensorLists& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override {
    const Tensors out = outputs.empty() ? Tensors() : outputs[0];
    return submit(out, options.asyncOp, [&](const GroupInfo& group) {
      const GatherOptions known{std::vector(getSize(), only(inputs).sizes().vec()),
                                outputs.empty() ? out : only(outputs), timeout_of(options)};
      return ops::gather(group, inputs[0], root_of(options.rootRank), known);
    });
  }
#if TORCH_VERSION_MINOR >= 14
  WorkPtr gather_single(at::Tensor& output, at::Tensor& input,
                        const c10d::GatherOptions& options) override {
    const bool is_root = options.rootRank == getRank();
    return submit(is_root ? at::TensorList(output) : at::TensorList(), options.asyncOp,
                  [&](const GroupInfo& group) {
                    return torch_tasks::gather(group, output, input, root_of(options.rootRank),
                                               {timeout_of(options)});
                  });
  }
#endif
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs,
                  const c10d::ScatterOptions& options) override {
    return submit(outputs, options.asyncOp, [&](const GroupInfo& group) {
      const ScatterOptions known{std::vector(getSize(), only(outputs).sizes().vec()), outputs[0],
                                 timeout_of(options)};
      return ops::scatter(group, inputs.empty() ? Tensors() : only(inputs),
                          root_of(options.rootRank), known);
    });
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override {
    return submit(outputs, options.asyncOp, [&](const GroupInfo& group) {
      return ops::all_to_all(group, inputs,
                             {ops::shapes_of(outputs), outputs, timeout_of(options)});
    });
  }
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input,
                        std::vector<std::int64_t>& recv_sizes,
                        std::vector<std::int64_t>& send_sizes,
                        const c10d::AllToAllOptions& options) override {
    return submit(output, options.asyncOp, [&](const GroupInfo& group) {
      return torch_tasks::all_to_all(group, output, input, recv_sizes, send_sizes,
                                     {timeout_of(options)});
    });
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    if (coalesced_) return collect(Transfer::Direction::kSend, tensors, to, tag);
    return start(ops::send(*group(), only(tensors), to, {}, tag), {.outputs = TensorList(tensors)},
                 true);
  }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    if (coalesced_) return collect(Transfer::Direction::kRecv, tensors, from, tag);
    return start(ops::recv(*group(), only(tensors), from, {}, tag), {TensorList(tensors), from},
                 true);
  }
  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    return start(torch_tasks::recv_from_any(group(), only(tensors), tag),
                 {TensorList(tensors), kAnyPeer}, true);
  }

  bool supportsCoalescing() const override { return true; }
  /// If an exception kept an earlier block from reaching endCoalescing(), this drops its calls.
  void startCoalescing() override { coalesced_.emplace(); }
  WorkPtr endCoalescing() override {
    if (!coalesced_) throw ArgumentError("coalescing was ended without having been started");
    Coalesced calls = *std::exchange(coalesced_, std::nullopt);
    if (calls.refusal) std::rethrow_exception(calls.refusal);
    Batch batch = ops::exchange(*group(), calls.transfers, {.links = false}, calls.tags);
    std::ranges::move(calls.collectives, std::back_inserter(batch.tasks));
    return start(std::move(batch), {.outputs = std::move(calls.outputs)}, calls.async);
  }

  [[nodiscard]] std::shared_ptr<GroupImpl> group() const {
    if (auto group = group_.lock()) return group;
    throw AbortedError(
        "this process group is closed, or its collection is gone; keep the group open and the "
        "collection alive for as long as you use the process group");
  }

 private:
  /// Starts the Task or Batch that `make` returns, or collects it if calls are being coalesced.
  template <typename Make>
  WorkPtr submit(at::TensorList outputs, bool async, const Make& make, bool stacks = false) {
    if (!coalesced_) {
      const bool has_work = async || device_ != at::kCUDA;
      return start(make(*group()),
                   {.outputs = has_work ? TensorList(outputs) : TensorList(), .stacks = stacks},
                   async);
    }
    return collect(outputs, async, [&] {
      auto calls = make(*group());
      std::ranges::move(tasks_of(calls), std::back_inserter(coalesced_->collectives));
    });
  }

  WorkPtr collect(Transfer::Direction direction, const Tensors& tensors, int peer, int tag) {
    return collect(tensors, true, [&] {
      coalesced_->transfers.push_back({direction, only(tensors), peer});
      coalesced_->tags.push_back(tag);
    });
  }

  /// Adds a call to the coalesced ones. It returns null, because such a call has no work of its
  /// own, as on ProcessGroupNCCL.
  template <typename Add>
  WorkPtr collect(at::TensorList outputs, bool async, const Add& add) {
    std::ranges::copy(outputs, std::back_inserter(coalesced_->outputs));
    coalesced_->async |= async;
    try {
      add();
    } catch (const std::exception&) {
      if (!coalesced_->refusal) coalesced_->refusal = std::current_exception();
    }
    return {};
  }

  /// Starts a Task or a Batch, and takes it over.
  template <typename TaskOrBatch>
  WorkPtr start(TaskOrBatch&& calls, WorkDetails&& details, bool async) {
    for (Task& task : tasks_of(calls)) {
      task.call.through_torch = true;
      profile_like_gloo(task);
    }
    const std::shared_ptr<GroupImpl> owner = group();
    details.sequence = device_ == at::kCUDA ? owner->device_collectives + 1 : ++sequence_;
    if (!tasks_of(calls).empty()) details.type = op_type_of(tasks_of(calls)[0].call.operation);
    if (async)
      return torch_work(owner->start(std::forward<TaskOrBatch>(calls)), std::move(details));
    owner->run(std::forward<TaskOrBatch>(calls));
    // ProcessGroupNCCL also returns no work for a call that the current stream already waits for.
    return device_ == at::kCUDA ? nullptr : torch_work(join({}, {}), std::move(details));
  }

  std::weak_ptr<GroupImpl> group_;
  c10::DeviceType device_;
  std::optional<Coalesced> coalesced_;
  // It is set while suspend() has suspended this group alone.
  std::optional<Suspension> suspension_;
  std::atomic<std::uint64_t> sequence_ = 0;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> torch_backend(const std::shared_ptr<GroupImpl>& group,
                                                c10::DeviceType device) {
  return c10::make_intrusive<TorchBackend>(group, device);
}

std::shared_ptr<GroupImpl> group_behind(c10d::Backend& backend) {
  return dynamic_cast<TorchBackend&>(backend).group();
}

}  // namespace rankmesh::detail
