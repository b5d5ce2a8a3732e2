// The methods of Group that return c10d's objects.

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/group.h"
#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/comm/torch/process_group.h"

namespace rankmesh {

c10::intrusive_ptr<c10d::ProcessGroup> Group::torch() const {
  return detail::torch_group(*impl_);
}

c10::intrusive_ptr<c10d::Backend> Group::backend() const {
  const auto communicator = impl_->connect(std::nullopt);
  if (!communicator) return {};
  c10d::Backend* bare = communicator->c10d_backend();
  return bare != nullptr ? c10::intrusive_ptr<c10d::Backend>::reclaim_copy(bare)
                         : torch()->getBackend(device().type());
}

}  // namespace rankmesh
