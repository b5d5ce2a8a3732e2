// The default GPU backend. It uses CUDA IPC among members that share a GPU, and NCCL for the rest.

#include <map>
#include <variant>

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <fmt/format.h>

#include "rankmesh/comm/backends/ipc/communicator.h"
#include "rankmesh/comm/backends/ipc/cuda_memory.h"
#include "rankmesh/comm/backends/nccl/communicator.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/control/log.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {
namespace ipc {
namespace {

/// What a member tells the others when a communicator connects.
struct Introduction {
  std::string gpu;        ///< It is equal for members on the same GPU of the same node.
  std::string nccl_host;  ///< NCCL accepts two members on one GPU if they differ in this.
  bool allows_ipc = true;
  auto fields() { return std::tie(gpu, nccl_host, allows_ipc); }
};

/// The first member on each GPU allocates staging memory, the others there map it, and then all
/// learn whether everyone succeeded. So either every member gets its staging, or every member gets
/// the same reason for the failure.
std::variant<std::unique_ptr<Staging>, std::string> share_staging(const ConnectContext& connecting,
                                                                  const Layout& layout) {
  const c10::cuda::CUDAStreamCaptureModeGuard beside_captures(cudaStreamCaptureModeRelaxed);
  const GroupInfo& members = connecting.spec.members;
  const std::vector<int>& neighbours = layout.members_on(layout.gpu_of(members.rank));
  const int seat = layout.seat_of(members.rank);
  const auto seats = static_cast<int>(neighbours.size());
  std::unique_ptr<Staging> staging;
  std::string address;
  std::string problem;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::runtime_error& error) {
      problem = fmt::format("on {}, {}", members.describe(members.rank), error.what());
    }
  };

  if (seat == 0 && seats > 1) {
    attempt([&] {
      staging = std::make_unique<Staging>(seats, connecting.spec.is_link);
      address = encode(staging->address());
    });
  }
  address = connecting.step("address").wait_for_members(address)[neighbours.front()];
  if (seat > 0 && !address.empty())
    attempt([&] {
      staging = std::make_unique<Staging>(decode<StagingAddress>(address), seat, seats,
                                          connecting.deadline, connecting.stop);
    });
  for (std::string& any : connecting.step("mapped").wait_for_members(problem)) {
    if (!any.empty()) return std::move(any);
  }
  if (staging) staging->stop_offering();
  return staging;
}

/// Throws unless NCCL will accept the members that share a GPU.
void require_distinct_nccl_hosts(const GroupInfo& members, const std::vector<Introduction>& told,
                                 const std::string& why_no_ipc) {
  std::map<std::pair<std::string, std::string>, int> seen;
  for (int member = 0; member < members.size(); ++member) {
    const auto [first, is_new] =
        seen.try_emplace({told[member].gpu, told[member].nccl_host}, member);
    if (is_new) continue;
    throw SetupError(
        fmt::format("{} and {} share a GPU, which NCCL refuses, and {}. Give each rank a GPU of "
                    "its own, or give "
                    "each a different NCCL_HOSTID, so that NCCL connects them over sockets",
                    members.describe(first->second), members.describe(member), why_no_ipc));
  }
}

std::shared_ptr<DeviceCommunicator> connect_if_shared(const ConnectContext& connecting,
                                                      const std::vector<std::string>& payloads) {
  const GroupInfo& members = connecting.spec.members;
  std::vector<Introduction> told;
  std::vector<std::string> gpus;
  gpus.reserve(payloads.size());
  for (const std::string& payload : payloads)
    gpus.push_back(told.emplace_back(decode<Introduction>(payload)).gpu);
  const Layout layout(gpus);
  if (layout.gpus() == members.size()) return nullptr;
  if (!std::ranges::all_of(told, &Introduction::allows_ipc)) {
    require_distinct_nccl_hosts(members, told,
                                "`runtime.ipc: false` or RANKMESH_IPC=0 has turned CUDA IPC off");
    return nullptr;
  }

  auto shared = share_staging(connecting, layout);
  if (auto* staging = std::get_if<std::unique_ptr<Staging>>(&shared))
    return connect_communicator(connecting, layout, std::move(*staging));
  const std::string why = "CUDA IPC is not available: " + std::get<std::string>(shared);
  require_distinct_nccl_hosts(members, told, why);
  if (members.rank == 0 &&
      connecting.discovery.store.until(connecting.deadline).add("ipc/warnings", 1) == 1) {
    report_warning(fmt::format(
        "ranks of {} share a GPU and use NCCL over sockets, which is much slower, because {}. To "
        "choose NCCL and avoid this warning, set `runtime.ipc: false`",
        members.name, why));
  }
  return nullptr;
}

NcclSubstitute substitute_for(const BackendContext& context) {
  const GroupInfo& world = context.world;
  const int node = context.nodes ? context.nodes->of(world.ranks[world.rank]) : 0;
  const auto introduce = [gpu = fmt::format("{}/{}", node, uuid_of(world.device)),
                          allows_ipc = context.ipc] {
    return encode(Introduction{gpu, process_environment("NCCL_HOSTID").value_or(""), allows_ipc});
  };
  return {introduce, connect_if_shared};
}

}  // namespace
}  // namespace ipc

BackendProvider ipc_or_nccl_backend() {
  BackendProvider provider = nccl_backend(ipc::substitute_for);
  provider.gpu = [of_nccl = provider.gpu](at::Device device) {
    Gpu gpu = of_nccl(device);
    gpu.may_refuse_streams = ipc::has_communicators;
    gpu.memory = ipc::cuda_memory(device);
    return gpu;
  };
  return provider;
}

}  // namespace rankmesh::detail
