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

/// The options of ProcessGroupCollection::suspend().
struct SuspendOptions {
  /// Makes NCCL copy the communicators' buffers to pinned host memory, instead of destroying the
  /// communicators. This needs NCCL 2.29.7 or later, and can use tens of GB of memory on a node.
  bool offload = false;
};

/// Holds one rank's process groups, by name. Build one from a spec with Builder, or start with an
/// empty one and fill it by hand with set().
///
/// A collection is a value that can be copied. Each copy has its own table of names, but the copies
/// of a built collection share one job, which closes when the last of them is destroyed. As with a
/// standard container, a non-const method must not run while another thread uses the same copy.
///
/// If the spec has `meshes`, mesh(name) returns the collection of one mesh. Where a method says
/// that every rank calls it, the ranks of just one mesh can instead call it on that mesh's
/// collection. The exceptions are regroup() and shrink(), which always involve the whole job.
class ProcessGroupCollection {
 public:
  class Builder;

  /// Makes an empty collection, to be filled by hand.
  ProcessGroupCollection() = default;
  /// For internal use. Programs use Builder.
  explicit ProcessGroupCollection(std::shared_ptr<detail::Session> session);

  /// Returns the group with this name, which may be a built-in one such as "tp", a level such as
  /// "hcp.0", or one of the user's own. If this rank has no such group, it throws an
  /// UnsetGroupError that says why.
  Group operator[](std::string_view name) const;
  /// Returns the groups NAME.0, NAME.1 and so on. Throws UnsetGroupError if there are none, and
  /// ArgumentError if the name is that of a single group.
  [[nodiscard]] std::vector<Group> levels(std::string_view name) const;
  /// Returns whether a group, or a list of levels, is set under this name.
  [[nodiscard]] bool has(std::string_view name) const;
  /// Returns the names of the groups that are set, in alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const;

  /// Sets a group under this name, and replaces whatever had the name. Throws ArgumentError for
  /// "hcp", which takes a list.
  void set(const std::string& name, Group group);
  /// Sets a list of levels under this name, and replaces the whole of any earlier list. Throws
  /// ArgumentError if the name is that of a built-in single group.
  void set(const std::string& name, const std::vector<Group>& levels);
  /// Removes a group or a list of levels from this copy of the collection. It does not close them.
  void unset(const std::string& name);

  /// @name Built-in groups
  /// Each of these is short for `(*this)["NAME"]`, and throws UnsetGroupError in the same way.
  ///@{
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
  ///@}

  // The methods from here on concern the job. Those that need more than the groups themselves throw
  // Error on a collection that was filled by hand.

  /// Returns the plan, which gives the members of every group in the job. Throws Error if a
  /// framework lays out the ranks and the job has no plan.
  [[nodiscard]] const Plan& plan() const;
  /// Returns the mesh, which says how the ranks lie along the axes. If the spec has `meshes`, call
  /// it on the collection of one of them.
  [[nodiscard]] const Mesh& mesh() const { return plan().mesh(mesh_); }
  /// Returns the collection of one of the spec's `meshes`. There, "tp" means "NAME.tp", and `world`
  /// holds the ranks of that mesh. On a rank outside the mesh, every group is unset. Ranks keep
  /// their job-wide numbers.
  [[nodiscard]] ProcessGroupCollection mesh(const std::string& name) const;
  /// Returns a key-value store that the job's ranks share, and that holds no keys from an earlier
  /// job. It is null if the job needs no store, as when it has only one process.
  [[nodiscard]] c10::intrusive_ptr<c10d::Store> store() const;
  /// Returns this process's rank in the whole job.
  [[nodiscard]] GlobalRank rank() const;
  /// Returns the number that the launcher gave this process. It equals rank(), unless the ranks
  /// were packed or the job has recovered from a loss.
  [[nodiscard]] int launcher_rank() const;
  /// Returns the number of ranks in the whole job, which does not include spares.
  [[nodiscard]] int world_size() const;
  /// Returns this rank's device. It is chosen when the collection is built, and becomes the current
  /// device of the thread that builds it.
  [[nodiscard]] at::Device device() const;

  /// Returns this rank's position along one axis of the mesh.
  [[nodiscard]] int coordinate(const std::string& axis) const {
    return mesh().coordinate(axis, rank());
  }
  /// Returns this rank's position along every axis of the mesh.
  [[nodiscard]] Coordinates coordinates() const { return mesh().coordinates(rank()); }
  /// Returns whether this rank holds the first pipeline stage. See Mesh::is_first_stage().
  [[nodiscard]] bool is_first_stage(std::optional<int> virtual_stage = {}) const {
    return mesh().is_first_stage(rank(), virtual_stage);
  }
  /// Returns whether this rank holds the last pipeline stage. See Mesh::is_last_stage().
  [[nodiscard]] bool is_last_stage(std::optional<int> virtual_stage = {}) const {
    return mesh().is_last_stage(rank(), virtual_stage);
  }

  /// Adds a group whose members are these job-wide ranks, in this order. Only the members call it,
  /// all with the same name and list, and it returns without waiting for them. Throws ArgumentError
  /// if the name is taken, or if the name, ranks or options are invalid.
  Group new_group(const std::string& name, const std::vector<int>& ranks,
                  GroupOptions options = {});
  /// Does the same for members that are given as Ranks.
  Group new_group(const std::string& name, const Ranks& ranks, GroupOptions options = {});

  // These apply the Group method of the same name to every group that is set. All but connect() and
  // is_initialized() also cover each group's shadow, which is its companion on the CPU.

  /// Connects every group now, instead of on first use. Every rank calls it.
  void connect() const;
  /// Returns whether every group is connected.
  [[nodiscard]] bool is_initialized() const;
  /// Sets the timeout of every group and shadow.
  void set_timeout(Duration timeout) const;
  /// Returns the longest timeout of any group or shadow.
  [[nodiscard]] Duration timeout() const;
  /// Releases every blocked call of these groups with an AbortedError. Any thread may call it.
  void abort() const;
  /// Chooses the checks of every group and shadow, including those that are made later.
  void set_checks(RuntimeSpec::Checks checks) const;
  /// Returns the checks with which a new group starts.
  [[nodiscard]] RuntimeSpec::Checks checks() const;
  /// Returns the flight recorder's entries for every group and shadow, oldest first.
  [[nodiscard]] std::vector<TraceEntry> trace() const;
  /// Returns trace() as JSON.
  [[nodiscard]] std::string dump_trace() const { return to_json(trace()); }
  /// Clears the flight recorder's entries for every group and shadow.
  void reset_trace() const;
  /// Chooses whether later trace entries get a duration. It also applies to groups that are made
  /// later.
  void set_timing(bool on) const;
  /// Returns the statistics of the groups and shadows that this rank has used. Each is listed under
  /// its Group::name().
  [[nodiscard]] std::map<std::string, GroupStats> stats() const;

  /// Asks every rank what it is doing, as `rankmesh status` does. Any one rank may call it, from
  /// any thread, and the others need not call anything. Throws Error under run_ranks() and on a
  /// FakeRank.
  [[nodiscard]] JobReport status() const;

  /// Waits for the calls on the GPU to finish, and then frees every GPU communicator. Every rank
  /// calls it. Group handles stay valid, and shadows and remote calls keep working. It does nothing
  /// if the groups are already suspended. If a rank cannot suspend, or the ranks pass different
  /// options, all of them throw ArgumentError.
  void suspend(const SuspendOptions& options = {}) const;
  /// Undoes suspend(). Every rank that suspended calls it. It does nothing if the groups are not
  /// suspended.
  void resume() const;
  /// Returns whether this collection's groups are suspended.
  [[nodiscard]] bool is_suspended() const;

  /// Confirms that a training step is safe to apply. Every rank calls it before the optimizer's
  /// step. It returns only if all GPU work so far has succeeded on all of them, which covers the
  /// calls of every group and whatever is on the current stream. Otherwise it throws.
  void commit_step() const;

  /// Checks, by checksum, that tensors of the same name are equal on all ranks of a pipeline stage.
  /// Every rank calls it. If the spec has `meshes`, the ranks of one mesh must call it on that
  /// mesh's collection.
  ///
  /// If any tensors differ, all ranks throw the same MismatchError. It names each such tensor, the
  /// axes along which it differs, and the ranks that disagree with the rest.
  void check_replicas(const TensorDict& tensors, const CallOptions& options = {}) const;
  /// Does the same for shards, which are compared wherever they overlap, even across pipeline
  /// stages. It is a template only so that a braced list of whole tensors selects the overload
  /// above.
  template <typename = void>
  void check_replicas(const Shards& shards, const CallOptions& options = {}) const {
    check_shards(shards, /*by_stage=*/false, options);
  }

  /// Returns whether any of this rank's groups has failed since the last regroup. This is useful
  /// under a framework that hides the class of the error.
  [[nodiscard]] bool has_failed() const;
  /// Recovers from a failure, and replaces each lost rank with a spare. Every surviving rank calls
  /// it after a PeerError or a TimeoutError. It releases the ranks that are still blocked in a
  /// call, and afterwards every Group handle works again.
  ///
  /// If the job cannot recover, all ranks throw RecoveryError. A rank that was itself replaced
  /// throws ExcludedError.
  Change regroup() const;  // NOLINT(modernize-use-nodiscard)
  /// Recovers as regroup() does, but without spares. It keeps the replicas along `axis` that have
  /// lost no rank, returns their new collection, and closes this one. The surviving ranks of the
  /// other replicas throw ExcludedError.
  [[nodiscard]] ProcessGroupCollection shrink(const std::string& axis) const;
  /// Returns how many times the job has regrouped or shrunk.
  [[nodiscard]] int generation() const;
  /// Returns what the latest regroup or shrink did, or nothing in generation 0.
  [[nodiscard]] std::optional<Change> last_change() const;

  /// Finishes the calls that have started, and frees every thread and socket. It does nothing if
  /// the collection is already closed, or was filled by hand.
  ///
  /// A rank that serves functions first waits for its peers to close, for at most
  /// `runtime.timeout`. The rank that hosts the store waits for as long as its peers are alive and
  /// working. If GPU work has failed and no call has thrown that error yet, close() throws it after
  /// closing.
  void close() const;
  /// Closes the collection, but aborts unfinished calls, and waits at most a few seconds for any
  /// peer.
  void close_after_failure() const;

  /// @cond INTERNAL
  // The methods from here on are not part of the public interface.

  /// Throws Error if the collection was filled by hand.
  [[nodiscard]] detail::Session& session() const;
  [[nodiscard]] bool has_plan() const { return plan_.has_value(); }
  /// Returns the group in which suspend() and resume() wait for the other ranks.
  [[nodiscard]] Group suspending_group() const;
  /// Returns the groups in which commit_step() waits.
  [[nodiscard]] std::vector<Group> committing_groups() const;
  /// Adds a group as new_group() does, but accepts any name that is free. `options.timeout` must be
  /// set. With `may_share`, the result may be an existing group; see Session::make_or_share().
  Group add_group(const std::string& name, const Ranks& members, const GroupOptions& options,
                  bool may_share);
  /// For a collection that was built with Builder::for_framework(). Takes the plan from `spec`, and
  /// adds those of the plan's groups that are missing. Without a spec, it removes the plan.
  void lay_out(std::optional<Spec> spec);
  /// @endcond

 private:
  /// Lists each group and shadow once, even if it is set under several names.
  [[nodiscard]] std::vector<Group> groups_and_shadows() const;
  void add_planned_groups();
  void check_shards(const Shards& shards, bool by_stage, const CallOptions& options) const;
  [[noreturn]] void throw_unset(std::string_view name) const;

  std::shared_ptr<detail::Session> session_;
  std::optional<Plan> plan_;
  std::string mesh_;  ///< Empty unless this is the collection of one of the spec's `meshes`.
  std::map<std::string, Group, std::less<>> groups_;
};

/// Finds the other ranks of the job, and builds this rank's collection. By default, the rank, the
/// world size and the store's address come from the launcher's environment variables. Without a
/// launcher, the spec must describe a single rank.
class ProcessGroupCollection::Builder {
 public:
  explicit Builder(Spec spec) : spec_(std::move(spec)) {}

  /// Uses this store, rank and world size, and ignores the launcher's environment variables. The
  /// ranks may then be threads of one process. Throws ArgumentError if the store is null or the
  /// rank is out of range.
  Builder& store(const c10::intrusive_ptr<c10d::Store>& store, int rank, int world_size);
  /// Uses this device. That overrides both `runtime.device` and the choice of a GPU by local rank.
  Builder& device(at::Device device) {
    device_ = device;
    return *this;
  }
  /// Sets the name of this rank's node. Ranks that give the same name count as sharing a node. The
  /// default is $RANKMESH_HOST, or else the host name.
  Builder& host(std::string name) {
    host_ = std::move(name);
    return *this;
  }

  /// For the Python package. Carries the groups on this backend. device() must be set too.
  Builder& backend(std::shared_ptr<const detail::BackendProvider> backend) {
    backend_ = std::move(backend);
    return *this;
  }

  /// For the Python package. Sets how status reports read this rank's stack. By default they show
  /// the native stack of the thread that builds the collection.
  Builder& stack_reader(detail::StackReader reader) {
    read_stack_ = std::move(reader);
    return *this;
  }
  /// For the Python package. Leaves it to a framework to make the groups, so the collection starts
  /// with only `world`, and has no plan.
  Builder& for_framework() {
    for_framework_ = true;
    return *this;
  }
  /// For internal use by store() and join_jobs(). Sets how this process finds the others.
  Builder& join_method(std::shared_ptr<const detail::JoinMethod> method) {
    join_method_ = std::move(method);
    return *this;
  }

  /// Builds the collection. Every rank calls it, and it blocks until all have done so, for at most
  /// `runtime.timeout`. Groups connect on first use, unless `runtime.connect` is eager. Throws
  /// SpecError, SetupError or TimeoutError.
  ///
  /// On a spare, it returns only when that spare replaces a lost rank. If the job ends first, the
  /// process exits with status 0. If store() was used, it throws ExcludedError instead of exiting.
  [[nodiscard]] ProcessGroupCollection build() const;
  /// Does the same as build(), but returns nothing on a spare that was never needed.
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
