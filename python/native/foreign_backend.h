#pragma once

#include <memory>

#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Communicators on what `create(store, rank, ranks, name, timeout_ms)` returns, which is a c10d
/// Backend or ProcessGroup. It is called on the thread that connects.
std::shared_ptr<const detail::BackendProvider> foreign_backend(py::object create);

}  // namespace rankmesh::python
