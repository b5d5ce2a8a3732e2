#pragma once

#include <optional>

#include "rankmesh/comm/runtime/job.h"

/// What a group without peers gives, through its job's hooks.
namespace rankmesh::detail::stand_in {

/// A job whose every call is done by the time it has started.
std::shared_ptr<Job> job_with(GlobalRank rank, Hooks hooks);

/// Whether this rank takes the call's result from one peer.
bool receives(const GroupInfo& group, const Call& call);
/// The result if every member passed what this rank did. A receive gives zeros. Nothing, if even
/// the result's shape is known only to a peer.
std::optional<Result> mirror(const GroupInfo& group, const Task& task);
/// `arrived`, as the result of a call that receives something.
Result as_result(const Call& call, const Value& arrived);

}  // namespace rankmesh::detail::stand_in
