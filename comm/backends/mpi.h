#pragma once

#include "rankmesh/comm/control/lazy_communicator.h"

namespace rankmesh::detail {

/// Null unless the program links //:mpi.
///
/// Every rank calls it. It initialises MPI unless the program has, and then also finalises it at
/// exit. Throws SetupError if MPI's world is not the job's.
[[gnu::weak]] Connect mpi_connector(GlobalRank rank, int world_size, const Deadline& deadline);

}  // namespace rankmesh::detail
