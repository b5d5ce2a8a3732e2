#pragma once

#include "rankmesh/comm/backends/backend.h"

namespace rankmesh::detail {

/// For a backend that leaves some of its communicators to Gloo. Every rank calls it.
Connect gloo_connect(const BackendContext& context);

}  // namespace rankmesh::detail
