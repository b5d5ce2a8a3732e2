#include "rankmesh/comm/backends/nccl/process_group.h"

#include <algorithm>
#include <utility>

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "rankmesh/comm/backends/issue.h"
#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

using c10d::ProcessGroupNCCL;
using Kind = Primitive::Kind;

void set_newer_options([[maybe_unused]] ncclConfig_t& config, const NcclOptions& nccl) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  if (nccl.cta_policy) config.CTAPolicy = static_cast<int>(*nccl.cta_policy);
  if (nccl.sharp) config.collnetEnable = static_cast<int>(*nccl.sharp);
  config.nvlsCTAs = nccl.nvls_ctas.value_or(config.nvlsCTAs);
  config.trafficClass = nccl.traffic_class.value_or(config.trafficClass);
#else
  if (nccl.cta_policy || nccl.sharp || nccl.nvls_ctas || nccl.traffic_class)
    throw SetupError("cta_policy, nvls_ctas, sharp and traffic_class need NCCL 2.27 or newer");
#endif
}

c10::intrusive_ptr<ProcessGroupNCCL::Options> options_for(const CommunicatorSpec& spec) {
  // With it, the constructor would wait for the other members.
  if (c10d::getCvarBool({"ENABLE_INTRA_NODE_COMM"}, false))
    throw SetupError("ENABLE_INTRA_NODE_COMM is not supported; unset it");
  const NcclOptions& nccl = spec.nccl;
  auto options = ProcessGroupNCCL::Options::create(nccl.is_high_priority_stream.value_or(false));
  describe_to(*options, spec);
  ncclConfig_t& config = options->config;
  config.minCTAs = nccl.min_ctas.value_or(config.minCTAs);
  config.maxCTAs = nccl.max_ctas.value_or(config.maxCTAs);
  config.cgaClusterSize = nccl.cga_cluster_size.value_or(config.cgaClusterSize);
  // The config does not own the name, and the backend may outlive everything of ours.
  if (nccl.net_name) config.netName = strdup(nccl.net_name->c_str());
  set_newer_options(config, nccl);
  return options;
}

/// Whether c10d has one call for them all.
bool are_alike(std::span<const Primitive> primitives) {
  const Primitive& first = primitives.front();
  return (first.kind == Kind::kAllReduce || first.kind == Kind::kAllGather ||
          first.kind == Kind::kReduceScatter) &&
         std::ranges::all_of(primitives, [&](const Primitive& each) {
           return each.kind == first.kind && each.op == first.op &&
                  each.factor.defined() == first.factor.defined() &&
                  (!each.factor.defined() || each.factor.is_alias_of(first.factor)) &&
                  each.output.dtype() == first.output.dtype();
         });
}

}  // namespace

bool can_launch_in_stream(std::span<const Primitive> primitives) {
  return primitives.size() == 1 ? !primitives.front().is_transfer() : are_alike(primitives);
}

NcclBackend::NcclBackend(const CommunicatorSpec& spec)
    : ProcessGroupNCCL(c10::make_intrusive<c10d::HashStore>(), spec.members.rank,
                       spec.members.size(), options_for(spec)),
      device_(spec.members.device),
      waits_block_host_(std::exchange(blockingWait_, false)) {
  heartbeatMonitor_->stop();
  terminateProcessGroup_ = true;
  watchdog_->notify();
  watchdog_->join();
  setGroupDesc(spec.members.name);
}

void NcclBackend::set_front(c10d::Backend& front) {
  front_ = c10::intrusive_ptr<c10d::Backend>::reclaim_copy(&front);
}

void NcclBackend::connect(const c10::intrusive_ptr<c10d::Store>& store) {
  const c10::cuda::CUDAGuard guard(device_);
  store_ = store;
  ProcessGroupNCCL::eagerConnectSingleDevice(device_);
  // Waits for a non-blocking communicator here, where that holds up no caller.
  std::ignore = getCommPtr();
}

c10::intrusive_ptr<ProcessGroupNCCL::WorkNCCL> NcclBackend::launch(
    std::span<const Primitive> primitives, bool async) {
  launcher_ = std::this_thread::get_id();
  const auto launched = c10::make_scope_exit([&, open_groups = ncclActiveGroupCounter_] {
    launcher_ = std::thread::id();
    last_work_.reset();
    // NCCL closes a group even if that fails, and c10d then goes on counting it.
    ncclActiveGroupCounter_ = open_groups;
  });
  if (!can_launch_in_stream(primitives)) {
    launch_mixed(primitives);
  } else if (primitives.size() > 1) {
    launch_alike(primitives, async);
  } else {
    issue(*this, primitives.front(), c10d::kUnsetTimeout, async);
  }
  return std::move(last_work_);
}

void NcclBackend::launch_alike(std::span<const Primitive> primitives, bool async) {
  Tensors inputs;
  Tensors outputs;
  for (const Primitive& primitive : primitives) {
    inputs.push_back(primitive.input);
    outputs.push_back(primitive.output);
  }
  const Primitive& first = primitives.front();
  if (first.kind == Kind::kAllReduce) {
    allreduce_coalesced(outputs, {{.reduceOp = reduce_op_of(first), .asyncOp = async}});
  } else if (first.kind == Kind::kAllGather) {
    allgather_into_tensor_coalesced(outputs, inputs, {.asyncOp = async});
  } else {
    reduce_scatter_tensor_coalesced(outputs, inputs,
                                    {.reduceOp = reduce_op_of(first), .asyncOp = async});
  }
}

/// Even one transfer is coalesced, or c10d would warn that it is not.
void NcclBackend::launch_mixed(std::span<const Primitive> primitives) {
  startCoalescing();
  auto end_if_thrown = c10::make_scope_exit([&] { end_coalescing_after_failure(*this); });
  for (const Primitive& primitive : primitives) issue(*this, primitive, c10d::kUnsetTimeout);
  end_if_thrown.release();
  endCoalescing();
}

void NcclBackend::retire(const WorkNCCL& work) {
  {
    const std::scoped_lock lock(workMetaListMutex_);
    workMetaList_.emplace_back(work);
  }
  // Having been told to stop, the loop returns once the list is empty.
  watchdog_->runLoop();
  if (!onCompletionHook_) return;
  {
    const std::scoped_lock lock(completedWorkListMutex_);
    completedWorkList_.clear();
  }
  const std::chrono::duration<float, std::milli> took(work.getDuration());
  const auto now = Deadline::Clock::now();
  onCompletionHook_(std::make_shared<c10d::WorkInfo>(
      work.retrieveOpType(), work.getSequencenumber(),
      now - std::chrono::duration_cast<Deadline::Clock::duration>(took), now, took));
}

void NcclBackend::connect_if_alone() {
  if (getSize() == 1 && !isInitialized()) connect(store_);
}

void NcclBackend::eagerConnectSingleDevice(at::Device device) {
  front_->eagerConnectSingleDevice(device);
  connect_if_alone();
}

c10::intrusive_ptr<c10d::Backend> NcclBackend::split(
    const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
    const c10::intrusive_ptr<Backend::Options>& options) {
  c10::intrusive_ptr<Backend> made = front_->split(store, ranks, options);
  if (auto* nccl = dynamic_cast<NcclBackend*>(made.get()); nccl != nullptr && options)
    nccl->take_options(*options);
  return made;
}

void NcclBackend::take_options(const Backend::Options& options) {
  const auto* given = dynamic_cast<const Options*>(&options);
  if (given == nullptr || given == options_.get()) return;
  options_->is_high_priority_stream = given->is_high_priority_stream;
  ncclConfig_t& config = options_->config = given->config;
  if (config.netName != nullptr) config.netName = strdup(config.netName);
}

/// A link has no front, and the watchdog's loop may ask.
c10d::ErrorType NcclBackend::getError() {
  return front_ ? front_->getError() : c10d::ErrorType::SUCCESS;
}

c10::intrusive_ptr<ProcessGroupNCCL::WorkNCCL> NcclBackend::initWork(
    at::Device& device, int rank, c10d::OpType type, bool is_transfer, const char* title,
    const Tensors& inputs, const Tensors& outputs, bool record) {
  return last_work_ = ProcessGroupNCCL::initWork(device, rank, type, is_transfer, title, inputs,
                                                 outputs, record);
}

}  // namespace rankmesh::detail
