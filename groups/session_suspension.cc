// Implements suspend() and resume(), which free the device communicators and bring them back.

#include <span>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "rankmesh/comm/runtime/suspension.h"
#include "rankmesh/groups/session.h"

namespace rankmesh::detail {
namespace {

/// Throws the same error on every member if any of them cannot suspend, or if they disagree on
/// `offload`.
void agree_to_suspend(const Group& all, const Suspension& own) {
  const std::int64_t objector = own.objection().empty() ? -1 : all.rank();
  const std::int64_t offloader = own.offloads() ? all.rank() : -1;
  const at::Tensor most = at::tensor({objector, offloader, own.offloads() ? -1L : all.rank()});
  all.all_reduce(most, {.op = ReduceOp::kMax});
  const std::span found(most.const_data_ptr<std::int64_t>(), 3);
  if (found[1] >= 0 && found[2] >= 0) {
    throw ArgumentError(
        fmt::format("cannot suspend: rank {} asks for `offload`, and rank {} does not",
                    all.ranks()[static_cast<int>(found[1])].value(),
                    all.ranks()[static_cast<int>(found[2])].value()));
  }
  if (found[0] < 0) return;
  throw ArgumentError("cannot suspend: " +
                      all.broadcast_object(own.objection(), static_cast<int>(found[0])));
}

}  // namespace

void Session::suspend(const std::string& mesh, bool offload) {
  job->before_step("suspend");
  const Group all = internal_group(mesh, kSuspending).cpu();
  {
    const std::scoped_lock lock(mutex_);
    if (suspension_of(mesh)) return;
    if (mesh.empty() ? !suspended_.empty() : suspended_.contains(""))
      throw ArgumentError("cannot suspend both the job and one of its meshes; resume first");
  }
  mark_suspended(mesh, nullptr);
  auto unmark = c10::make_scope_exit([&] { mark_suspended(mesh, std::nullopt); });
  const auto suspension = std::make_shared<Suspension>(sorted_groups(mesh), offload);
  agree_to_suspend(all, *suspension);
  unmark.release();
  suspension->free();
  mark_suspended(mesh, suspension);
}

void Session::resume(const std::string& mesh) {
  job->before_step("resume");
  const Group all = internal_group(mesh, kSuspending).cpu();
  std::unique_lock lock(mutex_);
  if (!mesh.empty() && suspended_.contains(""))
    throw ArgumentError(
        "cannot resume one mesh, since the whole job was suspended; call resume() on the whole "
        "job's collection");
  const std::shared_ptr<Suspension> suspension = suspension_of(mesh);
  lock.unlock();
  if (!suspension) return;
  all.barrier();
  mark_suspended(mesh, nullptr);
  suspension->restore();
  mark_suspended(mesh, std::nullopt);
}

std::shared_ptr<Suspension> Session::suspension_of(const std::string& mesh) const {
  const auto found = suspended_.find(mesh);
  if (found == suspended_.end()) return nullptr;
  if (found->second) return found->second;
  throw AbortedError(
      "an earlier suspend() or resume() has not finished; if it failed, call regroup()");
}

bool Session::is_suspended(const std::string& mesh) const {
  const std::scoped_lock lock(mutex_);
  return suspended_.contains(mesh) || suspended_.contains("");
}

// The groups are told without the mutex held. set_suspended() waits for a call that is being
// launched. If that call is blocked on a peer, releasing it needs the mutex.
void Session::mark_suspended(const std::string& mesh,
                             std::optional<std::shared_ptr<Suspension>> state) {
  {
    const std::scoped_lock lock(mutex_);
    if (state) {
      suspended_[mesh] = *state;
    } else {
      suspended_.erase(mesh);
    }
  }
  for (const auto& group : sorted_groups(mesh)) {
    group->for_each_in_family(
        [&](GroupImpl& each) { each.channels()->set_suspended(state.has_value()); });
  }
}

}  // namespace rankmesh::detail
