#pragma once

#include <c10/util/intrusive_ptr.h>

namespace c10d {
class ProcessGroup;
}  // namespace c10d

namespace rankmesh::detail {

class GroupImpl;

/// Returns the group as a c10d::ProcessGroup. The first call makes that object, and later calls
/// return the same one.
c10::intrusive_ptr<c10d::ProcessGroup> torch_group(GroupImpl& group);

/// Call this after the job's store has been replaced. If the group has a c10d::ProcessGroup, that
/// gets its part of the new store. Store handles that were taken from it earlier go on throwing.
void renew_torch_store(GroupImpl& group);

}  // namespace rankmesh::detail
