#include "rankmesh/comm/backends/nccl/torch_backend.h"

#include <c10/cuda/CUDAGuard.h>

#include "rankmesh/comm/backends/common/issue.h"
#include "rankmesh/comm/backends/nccl/memory.h"

namespace rankmesh::detail {
namespace {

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

/// Copies NCCL_COLLNET_ENABLE into the options, because Megatron sets it only around a group's
/// first call. From there it also reaches the communicator that replaces this one after a
/// suspension or a regroup.
void keep_sharp_of_environment([[maybe_unused]] ncclConfig_t& config) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  config.collnetEnable = c10d::getCvarInt({"NCCL_COLLNET_ENABLE"}, config.collnetEnable);
#endif
}

c10::intrusive_ptr<TorchNccl::Options> options_for(const CommunicatorSpec& spec) {
  // With this variable set, torch's constructor would block until the other members had called it.
  if (c10d::getCvarBool({"ENABLE_INTRA_NODE_COMM"}, false))
    throw SetupError("ENABLE_INTRA_NODE_COMM is not supported; unset it");
  const NcclOptions& nccl = spec.nccl;
  auto options = TorchNccl::Options::create(nccl.is_high_priority_stream.value_or(false));
  describe_to(*options, spec);
  ncclConfig_t& config = options->config;
  config.minCTAs = nccl.min_ctas.value_or(config.minCTAs);
  config.maxCTAs = nccl.max_ctas.value_or(config.maxCTAs);
  config.cgaClusterSize = nccl.cga_cluster_size.value_or(config.cgaClusterSize);
  // The config does not own the name, and the backend may outlive all our objects, so leak a copy.
  if (nccl.net_name) config.netName = strdup(nccl.net_name->c_str());
  set_newer_options(config, nccl);
  return options;
}

}  // namespace

TorchNcclBackend::TorchNcclBackend(const CommunicatorSpec& spec,
                                   const c10::intrusive_ptr<c10d::Store>& store)
    : TorchNccl(store, spec.members.rank, spec.members.size(), options_for(spec)),
      own_device_(spec.members.device) {
  setGroupUid(options().group_name);
  setGroupDesc(spec.members.name);
}

void TorchNcclBackend::set_front(c10d::Backend& front) {
  front_ = c10::intrusive_ptr<c10d::Backend>::reclaim_copy(&front);
}

ncclComm_t TorchNcclBackend::connect() {
  const c10::cuda::CUDAGuard guard(own_device_);
  keep_sharp_of_environment(options().config);
  TorchNccl::connect(own_device_);
  // If the communicator is non-blocking, this waits until it is ready. That holds up no caller
  // here, on the connecting thread.
  auto* communicator = reinterpret_cast<ncclComm_t>(getCommPtr());  // NOLINT(*-no-int-to-ptr)
  if (communicator == nullptr) throw SetupError("torch's NCCL class did not make a communicator");
  return communicator;
}

void TorchNcclBackend::connect_if_alone() {
  if (getSize() > 1 || is_connected()) return;
  const c10::cuda::CUDAGuard guard(own_device_);
  make_room_for_nccl();
  connect();
}

void TorchNcclBackend::eagerConnectSingleDevice(at::Device device) {
  front_->eagerConnectSingleDevice(device);
  connect_if_alone();
}

c10::intrusive_ptr<c10d::Backend> TorchNcclBackend::split(
    const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
    const c10::intrusive_ptr<Backend::Options>& options) {
  c10::intrusive_ptr<Backend> made = front_->split(store, ranks, options);
  if (auto* nccl = dynamic_cast<TorchNcclBackend*>(made.get()); nccl != nullptr && options)
    nccl->take_options(*options);
  return made;
}

void TorchNcclBackend::take_options(const Backend::Options& given) {
  const auto* nccl = dynamic_cast<const Options*>(&given);
  Options& own = options();
  if (nccl == nullptr || nccl == &own) return;
  own.is_high_priority_stream = nccl->is_high_priority_stream;
  own.config = nccl->config;
  if (own.config.netName != nullptr) own.config.netName = strdup(own.config.netName);
  take_own_options(own, *nccl);
#if TORCH_VERSION_MINOR >= 13
  setUsePgForSymmMemRendezvous(own.use_pg_for_symm_mem_rendezvous =
                                   nccl->use_pg_for_symm_mem_rendezvous);
#endif
}

}  // namespace rankmesh::detail
