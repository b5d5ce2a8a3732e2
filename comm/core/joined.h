#pragma once

#include <memory>
#include <vector>

#include "rankmesh/comm/types/pending.h"

namespace rankmesh::detail {

/// Returns a completion that is done when all the `parts` are, and then gives `result`. Its wait()
/// waits for every part before it throws the first failure, so no tensor is still in use by then.
/// It throws an AbortedError only if no part has the failure that caused the abort.
std::shared_ptr<Completion> join(std::vector<std::shared_ptr<Completion>> parts, Result result,
                                 std::exception_ptr error = nullptr);

}  // namespace rankmesh::detail
