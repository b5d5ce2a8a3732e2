#include "rankmesh/groups/status/default_group.h"

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "rankmesh/comm/torch/direct_process_group.h"

namespace rankmesh::detail {

// torch names its groups by a count, which starts again when the default group is destroyed. So
// "0" is the default group, or else the first that new_group() made beside a default group of ours.
bool has_foreign_default_group() try {
  const auto first = c10d::resolve_process_group("0");
  return first->getGroupDesc() == "default_pg" &&
         dynamic_cast<const DirectProcessGroup*>(first.get()) == nullptr;
} catch (const c10::Error&) {
  return false;  // No group has that name.
}

}  // namespace rankmesh::detail
