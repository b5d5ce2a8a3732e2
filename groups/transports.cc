#include "rankmesh/groups/transports.h"

#include <fmt/format.h>

#include "rankmesh/comm/backends/gloo.h"
#include "rankmesh/comm/backends/mpi.h"
#include "rankmesh/comm/backends/nccl.h"
#include "rankmesh/comm/errors.h"
#include "rankmesh/groups/launcher.h"
#include "rankmesh/topology/spelling.h"

namespace rankmesh::detail {

void check_backends(const Spec& spec, bool has_foreign) {
  const RuntimeSpec& runtime = spec.runtime;
  if (runtime.backend && runtime.backend != "nccl" && runtime.backend != "gloo" && !has_foreign) {
    throw SetupError(
        fmt::format("{}: the backend {} is looked up among torch's, which only the Python package "
                    "can do; here there are nccl and gloo",
                    spec.where("runtime.backend").to_string(), quote(*runtime.backend)));
  }
  if (runtime.cpu_backend != RuntimeSpec::CpuBackend::kMpi) return;
  const std::string where = spec.where("runtime.cpu_backend").to_string();
  if (&mpi_connector == nullptr) {
    throw SetupError(where +
                     ": this program has no MPI backend; link //:mpi, or build with "
                     "RANKMESH_WITH_MPI=1, or use `cpu_backend: gloo`");
  }
  if (!under_mpi_launcher())
    throw SetupError(where +
                     ": cpu_backend is mpi, but no MPI launcher started this process; start it "
                     "with mpirun, or use `cpu_backend: gloo`");
}

Transport equip(Job& job, const GroupInfo& world, const RuntimeSpec& runtime,
                const StoreClient& store, const std::string& address,
                const ForeignBackend* foreign) {
  const Transport gloo = lazy_transport(store.under("gloo"), gloo_connector(address, job.watchdog));
  job.cpu =
      runtime.cpu_backend == RuntimeSpec::CpuBackend::kGloo
          ? gloo
          : lazy_transport(store.under("mpi"), mpi_connector(GlobalRank(world.rank), world.size(),
                                                             Deadline(runtime.timeout)));
  if (!world.device.is_cpu()) {
    job.device = foreign != nullptr ? lazy_transport(store.under("device"), foreign->connect)
                                    : nccl_transport(store.under("device"), world);
  } else if (foreign != nullptr) {
    job.cpu = [shadows = job.cpu, groups = lazy_transport(store.under("device"), foreign->connect)](
                  const CommunicatorSpec& spec) {
      return (spec.members.is_shadow ? shadows : groups)(spec);
    };
  }
  return gloo;
}

}  // namespace rankmesh::detail
