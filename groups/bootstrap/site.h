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
/// Returns the name of this process's NVLink domain. That is RANKMESH_DOMAIN if it is set, or else
/// the GPU's fabric as NVML reports it if `has_gpu`, or else Slurm's block. It is empty if none of
/// them gives a name.
std::string own_domain(bool has_gpu, const Getenv& getenv = process_environment);

}  // namespace rankmesh::detail
