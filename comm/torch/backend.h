#pragma once

#include <memory>

#include <c10/core/DeviceType.h>
#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

/// A c10d backend whose every call becomes the task that Group would make, so that its callers get
/// lazy connection, safe inputs and the checks too. It fills a process group's place for `device`.
c10::intrusive_ptr<c10d::Backend> torch_backend(const std::shared_ptr<GroupImpl>& group,
                                                c10::DeviceType device);

/// The group of such a backend. Throws AbortedError if that is gone.
std::shared_ptr<GroupImpl> group_behind(c10d::Backend& backend);

}  // namespace rankmesh::detail
