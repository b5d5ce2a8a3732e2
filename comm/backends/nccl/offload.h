#pragma once

#include <cstdint>
#include <optional>

/// NCCL's own suspending, of 2.29.7 and later. It is looked up at run time, since the library may
/// be newer than the one that libtorch was built with. `communicator` is an ncclComm_t.
namespace rankmesh::detail {

/// What suspending would free. Nothing, if this NCCL cannot suspend that communicator.
std::optional<std::uint64_t> suspendable_bytes(void* communicator);

// These block until every member has called them, and throw PeerError.
void suspend_nccl(void* communicator);
void resume_nccl(void* communicator);

}  // namespace rankmesh::detail
