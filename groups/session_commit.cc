// Implements commit_step(), by which the ranks find out that all their GPU work has succeeded.
//
// A rank marks its groups as failed before it aborts any kernel. So if a rank sees its work finish,
// and then sees no failure, it has neither computed on corrupt data nor sent any, unless another
// rank sent corrupt data first. If that holds for every rank, no rank can have been the first.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "rankmesh/comm/runtime/device_agreement.h"
#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/groups/session.h"

namespace rankmesh::detail {
namespace {

/// Waits for the group's calls that began before `since`, but not for those that other threads
/// start meanwhile. It needs no timeout, because the DeviceWatch enforces each call's deadline.
void finish_calls_so_far(GroupImpl& group, const Deadline& since) {
  const std::shared_ptr<Channels> channels = group.channels();
  while (!channels->job().failed) {
    const std::shared_ptr<Record> oldest = channels->work().sweep().oldest;
    if (!oldest || oldest->started() > since.start()) return;
    since.pause();
  }
}

/// Waits for the current stream. This also covers replays of CUDA graphs, which are not recorded as
/// calls.
void finish_current_stream(GroupImpl& group) {
  group.run(Task{{.operation = Operation::kCommitStep, .on_device = true, .blocks_host = true},
                 [](PrimitiveRunner& /*runner*/) { return Result(); }});
}

}  // namespace

void Session::commit_step(const std::string& mesh) {
  job->before_step("commit_step");
  const Group own_group = internal_group(mesh, kCommitting);
  const Group all = own_group.cpu();
  if (!device.is_cpu() && !is_suspended(mesh)) {
    const Deadline since = Deadline::never();
    finish_current_stream(*own_group.impl());
    for (const auto& group : sorted_groups())
      group->for_each_in_family([&](GroupImpl& each) { finish_calls_so_far(each, since); });
    compare_device_calls(*own_group.impl()->channels());
  }
  // If the job's GPU work has failed, this all-reduce throws. The other ranks do not know of a
  // failure that only one group had on this rank, so the all-reduce tells them.
  const at::Tensor failed = at::tensor({job->failed ? std::int64_t{all.rank()} : -1L});
  all.all_reduce(failed, {.op = ReduceOp::kMax});
  const auto member = static_cast<int>(*failed.const_data_ptr<std::int64_t>());
  if (member < 0) return;

  job->failed = true;
  const GlobalRank culprit = all.ranks()[member];
  const std::string finding = layout->describe(culprit) + " has a group that failed or was aborted";
  throw PeerError(fmt::format("commit_step on {}: the step must not be applied\n  verdict: {}",
                              layout->describe(rank), finding),
                  {Verdict::Cause::kLeftEarly, {culprit}, finding, finding});
}

}  // namespace rankmesh::detail
