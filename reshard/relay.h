#pragma once

#include <string>

#include "rankmesh/comm/ops/messages.h"

/// Long messages among many members, by Bruck's algorithms: each member talks to a logarithmic
/// number of others, which pass its messages on. So planning dials no full mesh.
namespace rankmesh::detail::reshard {

ops::Messages relay_to_all(PrimitiveRunner& runner, std::string mine);
/// Sends outgoing[i] to member i, and returns what each member sent here.
ops::Messages relay_to_each(PrimitiveRunner& runner, ops::Messages outgoing);

}  // namespace rankmesh::detail::reshard
