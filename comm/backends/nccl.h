#pragma once

#include <optional>
#include <string>

#include <c10/core/Device.h>

#include "rankmesh/comm/control/lazy_communicator.h"

/// The build links nccl*.cc where libtorch has CUDA, and no_nccl.cc where it does not.
namespace rankmesh::detail {

/// Why this process cannot use NCCL, if it cannot.
std::optional<std::string> why_no_nccl();

int visible_gpus();

/// `store` may be unset in a job of one rank.
Transport nccl_transport(const std::optional<StoreClient>& store, const GroupInfo& world);

/// Writes libtorch's flight recorder where its own watchdog would, unless
/// TORCH_NCCL_DUMP_ON_TIMEOUT says not to. Returns within a second.
void dump_nccl_flight_recorder(const GroupInfo& world);

}  // namespace rankmesh::detail
