#pragma once

#include <memory>
#include <optional>

#include "rankmesh/comm/runtime/lazy_communicator.h"

namespace rankmesh::detail {

/// A communicator on NCCL that connects on first use. A job of one rank has no `directory`.
std::shared_ptr<Communicator> nccl_communicator(const CommunicatorSpec& spec,
                                                const std::optional<Directory>& directory);

}  // namespace rankmesh::detail
