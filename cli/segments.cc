#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/cli/launch_command.h"
#include "rankmesh/topology/placement/cluster.h"
#include "rankmesh/topology/plan/meshes.h"

namespace rankmesh::cli {
namespace {

bool can_be_planned(const Spec& spec, int world_size) try {
  std::ignore = Plan(spec, world_size);
  return true;
} catch (const SpecError&) {
  return false;
}

/// Returns 0 if no size of segment suits that many nodes.
int largest_segment(Spec spec, int world_size, int nodes) {
  const int per_node = spec.cluster.ranks_per_node.value();
  int size = std::min(spec.cluster.ranks_per_domain.value() / per_node, nodes);
  for (; size > 0; --size) {
    spec.cluster.ranks_per_domain = size * per_node;
    if (nodes % size == 0 && can_be_planned(spec, world_size)) break;
  }
  return size;
}

}  // namespace

LaunchOptions with_segments(LaunchOptions options, std::optional<int> world_size) {
  const Spec spec = options.spec.load();
  const int world = detail::Meshes(spec, world_size).world_size();
  const Placement planned = detail::planned_placement(spec, world);
  const auto is_segment = [](const std::string& option) { return option.starts_with("--segment"); };
  if (!planned.nodes || !planned.has_own_domains() ||
      std::ranges::any_of(options.extra, is_segment))
    return options;

  const int per_node = spec.cluster.ranks_per_node.value();
  const int for_ranks = Partition::blocks(world, per_node).count();
  int nodes = Partition::blocks(world + spec.runtime.spares.value_or(0), per_node).count();
  int size = largest_segment(spec, world, nodes);
  if (const int without_spares = largest_segment(spec, world, for_ranks); without_spares > size) {
    options.spare_nodes = std::exchange(nodes, for_ranks) - for_ranks;
    size = without_spares;
  }
  const int most = std::min(spec.cluster.ranks_per_domain.value() / per_node, nodes);
  if (size > 0) {
    options.segment = size;
    if (size == most) return options;
    options.spec.overrides.push_back(fmt::format("cluster.ranks_per_domain={}", size * per_node));
    fmt::print(
        stderr,
        "rankmesh: the largest segments that suit {} nodes have {} each, so the job runs with {}\n",
        nodes, size, options.spec.overrides.back());
    return options;
  }
  std::ignore = Plan(spec, world);  // The plan's own error, if any, is more specific.
  throw SpecError(
      spec.where("cluster.ranks_per_domain"),
      fmt::format("Slurm's segments must divide the job's {} nodes, and no such segment of up to "
                  "{} nodes lets every `within` hold",
                  nodes, most),
      fmt::format("use a multiple of {} nodes, or choose a size with --option=--segment=N", most));
}

}  // namespace rankmesh::cli
