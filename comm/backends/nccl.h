#pragma once

#include <optional>
#include <string>

#include <c10/core/Device.h>

#include "rankmesh/comm/control/lazy_communicator.h"

/// The build links nccl.cc where libtorch has CUDA, and no_nccl.cc where it does not.
namespace rankmesh::detail {

/// Why this process cannot use NCCL, if it cannot.
std::optional<std::string> why_no_nccl();

int visible_gpus();

Connect nccl_connector(c10::Device device);

}  // namespace rankmesh::detail
