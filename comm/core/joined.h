#pragma once

#include <memory>
#include <vector>

#include "rankmesh/comm/types/pending.h"

namespace rankmesh::detail {

/// Done when all `parts` are. It waits for every part, so that no tensor is still in use when the
/// first failure is thrown; an AbortedError gives way to the failure that caused it.
std::shared_ptr<Completion> join(std::vector<std::shared_ptr<Completion>> parts, Result result,
                                 std::exception_ptr error = nullptr);

}  // namespace rankmesh::detail
