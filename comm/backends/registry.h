#pragma once

#include <optional>
#include <string_view>

#include "rankmesh/comm/backends/common/provider.h"

namespace rankmesh::detail {

/// Returns the backend of that name, or nothing if this program was not linked with it.
std::optional<BackendProvider> find_backend(std::string_view name);

}  // namespace rankmesh::detail
