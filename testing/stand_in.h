#pragma once

#include <optional>

#include "rankmesh/comm/runtime/group_impl.h"

/// A stand-in is a group without peers, which answers its own calls. FakeRank and MockGroup are
/// both made of stand-ins.
namespace rankmesh::detail::stand_in {

/// Give the results of a stand-in's calls. They run on the caller's thread.
struct Answers {
  std::function<Result(const GroupInfo&, const Task&)> perform;
  std::function<Value(GroupImpl&, int peer, const std::string& function, const CallArguments&)>
      call;
};

/// Returns a job whose groups are stand-ins. Each of their calls is done as soon as it has started.
std::shared_ptr<Job> job_with(GlobalRank rank, Answers answers);

/// Whether this rank takes the call's result from one peer.
bool receives(const GroupInfo& group, const Call& call);
/// The result if every member passed what this rank did. A receive gives zeros. Nothing, if even
/// the result's shape is known only to a peer.
std::optional<Result> mirror(const GroupInfo& group, const Task& task);
/// `arrived`, as the result of a call that receives something.
Result as_result(const Call& call, const Value& arrived);

}  // namespace rankmesh::detail::stand_in
