#pragma once

#include <optional>

#include "rankmesh/comm/runtime/group_impl.h"

/// A stand-in is a group without peers, which answers its own calls. FakeRank and MockGroup are
/// both made of stand-ins.
namespace rankmesh::detail::stand_in {

/// The functions that give the results of a stand-in's calls. They run on the caller's thread.
struct Answers {
  std::function<Result(const GroupInfo&, const Task&)> perform;
  std::function<Value(GroupImpl&, int peer, const std::string& function, const CallArguments&)>
      call;
};

/// Returns a job whose groups are stand-ins. Each of their calls is done as soon as it has started.
std::shared_ptr<Job> job_with(GlobalRank rank, Answers answers);

/// Returns whether this rank gets the call's result from a single peer.
bool receives(const GroupInfo& group, const Call& call);
/// Returns the result that the call would have if every member passed the same arguments as this
/// rank. A receive gives zeros. Returns nothing if only a peer would know the result's shape.
std::optional<Result> mirror(const GroupInfo& group, const Task& task);
/// Converts `arrived` to the result of a call that receives it, and copies it into the call's
/// output tensors if there are any.
Result as_result(const Call& call, const Value& arrived);

}  // namespace rankmesh::detail::stand_in
