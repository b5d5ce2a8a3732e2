#pragma once

namespace rankmesh::detail {

class GroupImpl;

/// After the job's store was replaced, gives the group's c10d::ProcessGroup, if it has one, its
/// part of the new store. Handles that were taken from it before go on throwing.
void renew_torch_store(GroupImpl& group);

}  // namespace rankmesh::detail
