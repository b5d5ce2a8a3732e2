#pragma once

#include <memory>
#include <string>

#include "rankmesh/comm/control/lazy_communicator.h"
#include "rankmesh/comm/live/job.h"

namespace rankmesh::detail {

/// The backend that `runtime.backend` names, as the Python package found it.
struct ForeignBackend {
  Connect connect;
};

/// Throws SetupError if the spec asks for a backend that this process cannot have.
void check_backends(const Spec& spec, bool has_foreign);

/// Gives the job its transports, on a rank that `address` reaches. Returns the one for remote
/// calls.
Transport equip(Job& job, const GroupInfo& world, const RuntimeSpec& runtime,
                const StoreClient& store, const std::string& address,
                const ForeignBackend* foreign);

}  // namespace rankmesh::detail
