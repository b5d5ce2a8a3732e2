#include "rankmesh/groups/replicas.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/reshard/comparison.h"
#include "rankmesh/reshard/relay.h"

namespace rankmesh::detail {
namespace {

using reshard::Difference;

/// What is known of the differences in one tensor.
struct Drift {
  std::set<std::string> other_names;
  std::set<std::string> axes;
  reshard::OddOnesOut odd;

  void add(const Drift& more) {
    other_names.insert(more.other_names.begin(), more.other_names.end());
    axes.insert(more.axes.begin(), more.axes.end());
    odd.outvoted.insert(odd.outvoted.end(), more.odd.outvoted.begin(), more.odd.outvoted.end());
    odd.undecided.insert(odd.undecided.end(), more.odd.undecided.begin(), more.odd.undecided.end());
  }

  auto fields() { return std::tie(other_names, axes, odd.outvoted, odd.undecided); }
};

using Drifts = std::map<std::string, Drift>;

std::vector<reshard::Replica> replicas_of(const std::vector<reshard::Holding>& holdings,
                                          const std::vector<ReplicaKey>& keys, const Mesh* mesh,
                                          GlobalRank rank) {
  int stage = 0;
  std::map<std::string, int> own_coordinates;
  if (mesh != nullptr) {
    if (mesh->has_stages()) stage = mesh->stage(rank);
    for (const auto& axes : {mesh->axes(), mesh->other_axes()}) {
      for (const Mesh::Axis& axis : axes)
        own_coordinates[axis.name] = mesh->coordinate(axis.name, rank);
    }
  }
  std::vector<reshard::Replica> replicas;
  for (int shard = 0; const auto& [key, by_stage, by_axes] : keys) {
    // The -1 keeps a tensor that is compared by stage on one rank from matching one that is not on
    // another rank.
    std::vector<int> place = {by_stage ? stage : -1};
    for (const std::string& axis : by_axes) place.push_back(own_coordinates[axis]);
    replicas.push_back({encode(std::tie(key, place)), shard, holdings[shard]});
    ++shard;
  }
  return replicas;
}

/// Returns the axes along which the replicas differ: those on which two ranks that differ only in
/// that coordinate have different checksums. If there are none, it returns all axes that the
/// replicas span.
std::set<std::string> axes_of(const Difference& difference, const GroupInfo& group,
                              const Mesh& mesh) {
  std::set<GlobalRank> ranks;
  for (const Difference::Holder& holder : difference.holders)
    ranks.insert(group.ranks[holder.member]);
  std::set<std::string> spanned;
  std::set<std::string> found;
  std::int64_t spanned_ranks = 1;
  for (const auto& [axis, size] : mesh.axes()) {
    std::set<int> coordinates;
    std::map<GlobalRank, std::pair<GlobalRank, reshard::Checksum>> first_in_line;
    for (const auto& [member, name, checksum] : difference.holders) {
      const GlobalRank rank = group.ranks[member];
      coordinates.insert(mesh.coordinate(axis, rank));
      const auto& [first_rank, first_checksum] =
          first_in_line.try_emplace(mesh.along({axis}, rank)[0], rank, checksum).first->second;
      if (rank != first_rank && checksum != first_checksum) found.insert(axis);
    }
    if (coordinates.size() == 1) continue;
    spanned.insert(axis);
    spanned_ranks *= size;
  }
  // If the replicas do not fill whole axes of the main grid, they may lie along an axis of another
  // grid, as the replicas of an expert do.
  if (spanned_ranks != std::ssize(ranks)) {
    for (const Mesh::Axis& axis : mesh.other_axes()) {
      const Ranks line = mesh.along({axis.name}, *ranks.begin());
      if (std::ranges::equal(line.to_vector(), ranks, {}, {}, &GlobalRank::value))
        return {axis.name};
    }
  }
  return found.empty() ? spanned : found;
}

Drifts drifts_in(const std::vector<Difference>& differences, const GroupInfo& group,
                 const Mesh* mesh) {
  Drifts drifts;
  for (const Difference& difference : differences) {
    Drift drift{.odd = reshard::odd_ones_out(difference)};
    if (mesh != nullptr) drift.axes = axes_of(difference, group, *mesh);
    for (const Difference::Holder& holder : difference.holders)
      drift.other_names.insert(holder.name);
    const std::string name = drift.other_names.extract(drift.other_names.begin()).value();
    drifts[name].add(drift);
  }
  return drifts;
}

std::string describe_drifts(const Drifts& drifts, const GroupInfo& group) {
  std::string message = fmt::format("{} check_replicas: the replicas of {} {} differ", group.name,
                                    drifts.size(), drifts.size() == 1 ? "tensor" : "tensors");
  for (const auto& [name, drift] : drifts) {
    message += "\n  " + reshard::quote_name(name);
    for (const std::string& other : drift.other_names)
      message += " = " + reshard::quote_name(other);
    if (!drift.axes.empty()) message += fmt::format(" along {}", fmt::join(drift.axes, " and "));
    message += ": " + drift.odd.describe(group);
  }
  return message;
}

}  // namespace

void check_replicas(const ProcessGroupCollection& pgs, const reshard::Given& given,
                    const std::vector<ReplicaKey>& keys, const CallOptions& options) {
  std::ignore = pgs.session();  // Throws if it was filled by hand, and so knows no stages.
  const Mesh* mesh = pgs.has_plan() ? &pgs.mesh() : nullptr;
  const std::shared_ptr<GroupImpl> world = pgs.world().impl();
  // The shadow also works while the GPU's communicators are suspended.
  const std::shared_ptr<GroupImpl> shadow = world->shadow();
  const ops::Arguments arguments(*shadow, Operation::kCheckReplicas, options.timeout);
  reshard::Checked checked = reshard::check(*world, given);
  std::vector<reshard::Replica> replicas;
  if (checked.problems.empty())
    replicas = replicas_of(checked.sources.holdings, keys, mesh, world->ranks[world->rank]);

  std::optional<reshard::Comparison> comparison;
  shadow->run({arguments.call, [&](PrimitiveRunner& runner) {
                 if (world->size() > 1 && !runner.start_transfers)
                   arguments.refuse(
                       "a fake or mock group has no peers to compare with; use run_ranks");
                 comparison.emplace(runner, std::move(replicas));
                 return Result();
               }});
  comparison->sum(checked.sources);
  checked.problems.add(comparison->problems());

  reshard::Messages findings;
  shadow->run({arguments.call, [&](PrimitiveRunner& runner) {
                 const Drifts own = drifts_in(comparison->differences(runner), *world, mesh);
                 findings = reshard::relay_to_all(runner, encode(std::tie(checked.problems, own)));
                 return Result();
               }});
  reshard::Problems problems;
  Drifts drifts;
  for (const std::string& message : findings) {
    const auto [their_problems, their_drifts] =
        decode<std::tuple<reshard::Problems, Drifts>>(message);
    problems.add(their_problems);
    for (const auto& [name, drift] : their_drifts) drifts[name].add(drift);
  }
  problems.raise(*world, Operation::kCheckReplicas);
  if (!drifts.empty()) throw MismatchError(describe_drifts(drifts, *world));
}

}  // namespace rankmesh::detail

namespace rankmesh {

void ProcessGroupCollection::check_replicas(const TensorDict& tensors,
                                            const CallOptions& options) const {
  check_shards(Shards(tensors.begin(), tensors.end()), /*by_stage=*/true, options);
}

void ProcessGroupCollection::check_shards(const Shards& shards, bool by_stage,
                                          const CallOptions& options) const {
  detail::reshard::Given given;
  std::vector<detail::ReplicaKey> keys;
  for (const auto& [name, shard] : shards) {
    given.sources.push_back({name, shard});
    keys.push_back({name, by_stage, {}});
  }
  detail::check_replicas(*this, given, keys, options);
}

}  // namespace rankmesh
