#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/comm/group.h"
#include "rankmesh/groups/change.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/groups/status/stack.h"
#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/spec.h"

namespace c10d {
class Store;
}  // namespace c10d

namespace rankmesh {
namespace detail {
class Session;
struct BackendProvider;
struct JoinMethod;
}  // namespace detail

struct SuspendOptions {
  /// Has NCCL copy the communicators' buffers to pinned host memory, in place of destroying the
  /// communicators. It needs NCCL 2.29.7, and can take tens of GB on a node.
  bool offload = false;
};

/// One rank's groups, by name. Build one from a spec, or start empty and set its fields by hand.
///
/// A plain value. Copies of a built collection share its job, which closes with the last of them.
class ProcessGroupCollection {
 public:
  class Builder;

  ProcessGroupCollection() = default;
  explicit ProcessGroupCollection(std::shared_ptr<detail::Session> session);

  /// Any one group: "tp", a level such as "hcp.0", or the user's own. Like the accessors below, it
  /// throws UnsetGroupError with the reason if this rank has no such group.
  Group operator[](std::string_view name) const;
  /// The groups NAME.0, NAME.1 and so on.
  [[nodiscard]] std::vector<Group> levels(std::string_view name) const;
  /// Whether the group, or the list of levels, is set.
  [[nodiscard]] bool has(std::string_view name) const;
  /// Of the groups that are set, in alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const;

  void set(const std::string& name, Group group);
  /// Replaces the whole list.
  void set(const std::string& name, const std::vector<Group>& levels);
  void unset(const std::string& name);

  [[nodiscard]] Group world() const { return (*this)["world"]; }
  [[nodiscard]] Group tp() const { return (*this)["tp"]; }
  [[nodiscard]] Group pp() const { return (*this)["pp"]; }
  [[nodiscard]] Group dp() const { return (*this)["dp"]; }
  [[nodiscard]] Group cp() const { return (*this)["cp"]; }
  [[nodiscard]] Group mp() const { return (*this)["mp"]; }
  [[nodiscard]] Group tp_cp() const { return (*this)["tp_cp"]; }
  [[nodiscard]] Group dp_cp() const { return (*this)["dp_cp"]; }
  [[nodiscard]] Group tp_dp() const { return (*this)["tp_dp"]; }
  [[nodiscard]] Group tp_dp_cp() const { return (*this)["tp_dp_cp"]; }
  [[nodiscard]] Group embd() const { return (*this)["embd"]; }
  [[nodiscard]] Group pos_embd() const { return (*this)["pos_embd"]; }
  [[nodiscard]] Group ep() const { return (*this)["ep"]; }
  [[nodiscard]] Group expt_tp() const { return (*this)["expt_tp"]; }
  [[nodiscard]] Group expt_dp() const { return (*this)["expt_dp"]; }
  [[nodiscard]] Group tp_ep() const { return (*this)["tp_ep"]; }
  [[nodiscard]] Group tp_ep_pp() const { return (*this)["tp_ep_pp"]; }
  [[nodiscard]] Group intra_dp_cp() const { return (*this)["intra_dp_cp"]; }
  [[nodiscard]] Group intra_expt_dp() const { return (*this)["intra_expt_dp"]; }
  [[nodiscard]] Group inter_dist_opt() const { return (*this)["inter_dist_opt"]; }
  [[nodiscard]] Group intra_dist_opt() const { return (*this)["intra_dist_opt"]; }
  [[nodiscard]] Group node() const { return (*this)["node"]; }
  [[nodiscard]] Group cross_node() const { return (*this)["cross_node"]; }
  [[nodiscard]] Group domain() const { return (*this)["domain"]; }
  [[nodiscard]] Group cross_domain() const { return (*this)["cross_domain"]; }
  [[nodiscard]] std::vector<Group> hcp() const { return levels("hcp"); }

  // The rest but close() needs a collection that was built.

  [[nodiscard]] const Plan& plan() const;
  /// The geometry. With `meshes`, ask the collection of one of them.
  [[nodiscard]] const Mesh& mesh() const { return plan().mesh(mesh_); }
  /// The collection of one of `meshes`, in which "tp" is "NAME.tp" and `world` is the mesh. On a
  /// rank outside it, every group is unset. Ranks stay job-wide.
  [[nodiscard]] ProcessGroupCollection mesh(const std::string& name) const;
  /// Keys that the job's ranks share, and no earlier job did. Null where no store is needed.
  [[nodiscard]] c10::intrusive_ptr<c10d::Store> store() const;
  [[nodiscard]] GlobalRank rank() const;
  /// The number that the launcher gave this process. It is rank(), unless the job was packed or
  /// has recovered.
  [[nodiscard]] int launcher_rank() const;
  [[nodiscard]] int world_size() const;
  /// Fixed at build, and made the building thread's current device.
  [[nodiscard]] at::Device device() const;

  [[nodiscard]] int coordinate(const std::string& axis) const {
    return mesh().coordinate(axis, rank());
  }
  [[nodiscard]] Coordinates coordinates() const { return mesh().coordinates(rank()); }
  [[nodiscard]] bool is_first_stage(std::optional<int> virtual_stage = {}) const {
    return mesh().is_first_stage(rank(), virtual_stage);
  }
  [[nodiscard]] bool is_last_stage(std::optional<int> virtual_stage = {}) const {
    return mesh().is_last_stage(rank(), virtual_stage);
  }

  /// Adds a group of these job-wide ranks, in this order. Only its members call it, with the same
  /// name and list, and it returns at once.
  Group new_group(const std::string& name, const std::vector<int>& ranks,
                  GroupOptions options = {});
  Group new_group(const std::string& name, const Ranks& ranks, GroupOptions options = {});

  // Group's controls, on every group that is set. All but the first two reach the shadows too.

  void connect() const;
  [[nodiscard]] bool is_initialized() const;
  void set_timeout(Duration timeout) const;
  /// The longest that any group has.
  [[nodiscard]] Duration timeout() const;
  void abort() const;
  /// Also for groups made later, like set_timing.
  void set_checks(RuntimeSpec::Checks checks) const;
  [[nodiscard]] RuntimeSpec::Checks checks() const;
  [[nodiscard]] std::vector<TraceEntry> trace() const;
  [[nodiscard]] std::string dump_trace() const { return to_json(trace()); }
  void reset_trace() const;
  void set_timing(bool on) const;
  /// Of the groups and shadows that this rank has used, by their own names.
  [[nodiscard]] std::map<std::string, GroupStats> stats() const;

  /// What every rank is doing, as `rankmesh status` reports it. One rank calls it, from any thread.
  [[nodiscard]] JobReport status() const;

  /// Frees every communicator on the GPU, once its calls are done. Every rank calls it or, on the
  /// collection of one of `meshes`, every rank of that. Handles stay valid, and shadows and remote
  /// calls go on working. Idempotent, like resume().
  void suspend(const SuspendOptions& options = {}) const;
  void resume() const;
  [[nodiscard]] bool is_suspended() const;

  /// Every rank calls it before the optimizer's step or, on the collection of one of `meshes`,
  /// every rank of that. It returns only if all GPU work so far has finished well on all of them:
  /// the calls of every group, and whatever is on the current stream. Otherwise it throws.
  void commit_step() const;

  /// Compares by checksum the tensors that have the same name on the ranks of a pipeline stage.
  /// Every rank calls it or, in a job with `meshes`, every rank of one of them, on that mesh's
  /// collection. If any differ, all ranks get one MismatchError, which names each such tensor, the
  /// axes along which it differs, and the odd ranks out.
  void check_replicas(const TensorDict& tensors, const CallOptions& options = {}) const;
  /// The same for shards, which are compared wherever they overlap, between stages too. It is a
  /// template only so that a list of whole tensors in braces is taken for a TensorDict.
  template <typename = void>
  void check_replicas(const Shards& shards, const CallOptions& options = {}) const {
    check_shards(shards, /*by_stage=*/false, options);
  }

  /// Whether a group has failed since the last regroup. Frameworks may hide the error's class.
  [[nodiscard]] bool has_failed() const;
  /// Every rank that is left calls it, after a PeerError or a TimeoutError. It releases the ranks
  /// that are still blocked, and gives each lost rank's number to a spare. Then every handle works
  /// again. Throws RecoveryError on all if that cannot be, and ExcludedError on a rank that was
  /// itself replaced.
  Change regroup() const;  // NOLINT(modernize-use-nodiscard)
  /// The same without spares: the collection of the replicas along `axis` that are whole. This one
  /// is closed. Ranks of the other replicas get ExcludedError.
  [[nodiscard]] ProcessGroupCollection shrink(const std::string& axis) const;
  /// How often the job has regrouped or shrunk.
  [[nodiscard]] int generation() const;
  /// Nothing, in generation 0.
  [[nodiscard]] std::optional<Change> last_change() const;

  /// Finishes the calls that have started, and frees every thread and socket. Idempotent. A rank
  /// that serves functions first waits for its peers to close, for `runtime.timeout` at most. The
  /// one that hosts the store waits while they are alive and working. If GPU work has failed and no
  /// call has thrown that yet, this one does, once it has closed.
  void close() const;
  /// Cuts unfinished calls short, and waits for no peer for more than seconds.
  void close_after_failure() const;

  // No part of the public interface.

  [[nodiscard]] detail::Session& session() const;
  [[nodiscard]] bool has_plan() const { return plan_.has_value(); }
  /// The groups in which suspend() and resume() wait, and those in which commit_step() does.
  [[nodiscard]] Group suspending_group() const;
  [[nodiscard]] std::vector<Group> committing_groups() const;
  /// As new_group, under any name that is free. `options.timeout` must be set.
  Group add_group(const std::string& name, const Ranks& members, const GroupOptions& options,
                  bool may_share);
  /// After Builder::for_framework: makes this spec's plan the collection's, and adds those of its
  /// groups that are missing. Without a spec, it has no plan again.
  void lay_out(std::optional<Spec> spec);

 private:
  /// Each once.
  [[nodiscard]] std::vector<Group> groups_and_shadows() const;
  void add_planned_groups();
  void check_shards(const Shards& shards, bool by_stage, const CallOptions& options) const;
  [[noreturn]] void throw_unset(std::string_view name) const;

  std::shared_ptr<detail::Session> session_;
  std::optional<Plan> plan_;
  std::string mesh_;  ///< empty unless this is the collection of one of `meshes`
  std::map<std::string, Group, std::less<>> groups_;
};

/// Meets the other ranks and makes the collection. By default the rank, the world size and the
/// store come from the launcher's environment; without a launcher, the spec must be for one rank.
class ProcessGroupCollection::Builder {
 public:
  explicit Builder(Spec spec) : spec_(std::move(spec)) {}

  /// Uses this store and ignores the environment. Ranks may then be threads.
  Builder& store(const c10::intrusive_ptr<c10d::Store>& store, int rank, int world_size);
  /// Replaces `runtime.device`, and the choice of a GPU by local rank.
  Builder& device(at::Device device) {
    device_ = device;
    return *this;
  }
  /// The name by which ranks tell that they share a node. By default $RANKMESH_HOST, or the host's
  /// name.
  Builder& host(std::string name) {
    host_ = std::move(name);
    return *this;
  }

  /// For the Python package, which gives a device too.
  Builder& backend(std::shared_ptr<const detail::BackendProvider> backend) {
    backend_ = std::move(backend);
    return *this;
  }

  /// For the Python package. By default, a rank's stack is that of the thread which builds.
  Builder& stack_reader(detail::StackReader reader) {
    read_stack_ = std::move(reader);
    return *this;
  }
  /// For the Python package. A framework will make the groups, so there is only `world`, and no
  /// plan.
  Builder& for_framework() {
    for_framework_ = true;
    return *this;
  }
  /// For join_jobs, which has found the place to meet.
  Builder& join_method(std::shared_ptr<const detail::JoinMethod> method) {
    join_method_ = std::move(method);
    return *this;
  }

  /// Every rank calls it. It blocks until all have, for `runtime.timeout` at most, and connects no
  /// group unless `runtime.connect` is eager. Throws SpecError, SetupError or TimeoutError.
  ///
  /// On a spare it returns only once that takes a lost rank's place. If the job ends first, the
  /// process exits with status 0 or, with store(), it throws ExcludedError.
  [[nodiscard]] ProcessGroupCollection build() const;
  /// The same, but a spare that was never needed gets nothing.
  [[nodiscard]] std::optional<ProcessGroupCollection> try_build() const;

 private:
  Spec spec_;
  std::shared_ptr<const detail::JoinMethod> join_method_;  // Null means that the launcher decides.
  std::shared_ptr<const detail::BackendProvider> backend_;
  std::optional<at::Device> device_;
  std::optional<std::string> host_;
  detail::StackReader read_stack_;
  bool for_framework_ = false;
};

}  // namespace rankmesh
