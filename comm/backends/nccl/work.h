#pragma once

#include <memory>

#include "rankmesh/comm/backends/nccl/process_group.h"

namespace rankmesh::detail {

/// A launch of `backend`. One that was `captured` in a CUDA graph counts as done.
std::unique_ptr<Work> nccl_work(c10::intrusive_ptr<NcclBackend> backend,
                                const c10d::ProcessGroupNCCL::WorkNCCL& launched, bool captured);

}  // namespace rankmesh::detail
