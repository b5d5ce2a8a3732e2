#pragma once

namespace rankmesh::detail {

/// Returns whether torch.distributed has a default group in this process that is not one of ours.
/// It does not take Python's GIL.
bool has_foreign_default_group();

/// What reports and warnings say of such a group.
inline constexpr const char* kForeignDefaultGroup =
    "torch's default group is not rankmesh's, so calls in it cannot be seen; to see them, run the "
    "program with `python -m rankmesh`";

}  // namespace rankmesh::detail
