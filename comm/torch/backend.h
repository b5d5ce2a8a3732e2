#pragma once

#include <memory>

#include <c10/core/DeviceType.h>
#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

/// Makes the c10d backend that a process group uses for tensors on `device`. It turns each call
/// into the same task that Group would make, so torch's callers also get lazy connecting,
/// protection of their inputs, and the checks. It does not keep `group` alive, and its calls throw
/// AbortedError once that is gone.
c10::intrusive_ptr<c10d::Backend> torch_backend(const std::shared_ptr<GroupImpl>& group,
                                                c10::DeviceType device);

/// Returns the group of a backend that torch_backend() made. Throws AbortedError if the group is
/// gone.
std::shared_ptr<GroupImpl> group_behind(c10d::Backend& backend);

}  // namespace rankmesh::detail
