#include "rankmesh/cli/segments.h"

#include <algorithm>

#include <fmt/format.h>

namespace rankmesh::cli {

std::optional<Segment> choose_segment(const Plan& plan) {
  const Placement& placement = plan.placement();
  if (!placement.nodes || !placement.has_own_domains()) return std::nullopt;
  const int nodes = placement.nodes->count();
  const int per_node = plan.spec().cluster.ranks_per_node.value();
  const int most = std::min(plan.spec().cluster.ranks_per_domain.value() / per_node, nodes);
  if (nodes % most == 0) return Segment{most};

  Spec smaller = plan.spec();
  for (int size = most; size >= 1; --size) {
    if (nodes % size != 0) continue;
    smaller.cluster.ranks_per_domain = size * per_node;
    try {
      return Segment{size, Plan(smaller, plan.world_size()).spec().cluster.ranks_per_domain};
    } catch (const SpecError&) {
      continue;
    }
  }
  throw SpecError(
      plan.spec().where("cluster.ranks_per_domain"),
      fmt::format("Slurm's segments must divide the job's {} nodes, and with none of up to {} "
                  "nodes does every `within` hold",
                  nodes, most),
      fmt::format("use a multiple of {} nodes, or give your own with --option=--segment=N", most));
}

}  // namespace rankmesh::cli
