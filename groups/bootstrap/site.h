#pragma once

#include <string>

#include "rankmesh/groups/bootstrap/launcher.h"

namespace rankmesh::detail {

/// Where a process runs. Ranks share a node, or an NVLink domain, if they give it the same name.
struct Site {
  std::string host;
  std::string domain;  ///< Empty if the NVLink domain is just this host.
};

/// Returns RANKMESH_HOST if it is set, and otherwise the host's name.
std::string own_host(const Getenv& getenv = process_environment);
/// Returns the name of this process's NVLink domain, which is empty if the domain is just this
/// host. It comes from RANKMESH_DOMAIN if that is set, or else from NVML if `has_gpu` and NVML can
/// be asked, or else from Slurm's block.
std::string own_domain(bool has_gpu, const Getenv& getenv = process_environment);

}  // namespace rankmesh::detail
