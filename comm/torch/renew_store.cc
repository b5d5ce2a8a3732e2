#include "rankmesh/comm/torch/renew_store.h"

#include <mutex>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/group.h"
#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {
namespace {

/// c10d has no setter for a group's store, and its getter is not virtual.
struct ProtectedMembers : c10d::ProcessGroup {
  static constexpr auto kStore = &ProtectedMembers::store_;
};

}  // namespace

void renew_torch_store(GroupImpl& group) {
  if (const std::scoped_lock lock(group.torch_mutex); !group.torch_group) return;
  const c10::intrusive_ptr<c10d::ProcessGroup> made = Group(group.shared_from_this()).torch();
  (*made).*ProtectedMembers::kStore = group.store();
}

}  // namespace rankmesh::detail
