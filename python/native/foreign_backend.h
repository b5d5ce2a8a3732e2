#pragma once

#include <memory>

#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Makes a provider for a backend that is not one of ours, such as one that a package has
/// registered with torch. For each communicator it calls `create(store, rank, ranks, name,
/// timeout_ms)`, which must return a c10d Backend or ProcessGroup. That call is made on the
/// connecting thread, with the GIL.
std::shared_ptr<const detail::BackendProvider> foreign_backend(py::object create);

}  // namespace rankmesh::python
