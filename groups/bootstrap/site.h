#pragma once

#include <string>

#include "rankmesh/groups/bootstrap/launcher.h"

namespace rankmesh::detail {

/// Where a process runs. Ranks share a node, or an NVLink domain, if they give it the same name.
struct Site {
  std::string host;
  std::string domain;  ///< empty if it is the host alone
};

/// $RANKMESH_HOST, or the host's name.
std::string own_host(const Getenv& getenv = process_environment);
/// $RANKMESH_DOMAIN; or else, if the rank `has_gpu`, its fabric by NVML; or else Slurm's block.
std::string own_domain(bool has_gpu, const Getenv& getenv = process_environment);

}  // namespace rankmesh::detail
