#include "rankmesh/topology/placement/cluster.h"

#include <utility>

#include <fmt/format.h>

#include "rankmesh/topology/placement/crossing.h"

namespace rankmesh::detail {
namespace {

bool is_packed(const Spec& spec) {
  return spec.cluster.placement == ClusterSpec::Placing::kPack;
}

std::optional<Partition> planned_blocks(const Spec& spec, const std::string& key,
                                        std::optional<int> size, int world_size) {
  if (!size) return std::nullopt;
  if (*size < 1) throw SpecError(spec.where(key), key + " must be at least 1", "write 1 or more");
  return Partition::blocks(world_size, *size);
}

void check_node_order(const Spec& spec, const Partition& planned, const Placement& real) {
  for (int node = 0; node < planned.count(); ++node) {
    const Ranks found = real.nodes.value().members(node);
    if (found == planned.members(node)) continue;
    throw SpecError(
        spec.where("cluster.ranks_per_node"),
        fmt::format(
            "with ranks_per_node {}, node {} should hold ranks {}, but it holds {}; it is {}",
            spec.cluster.ranks_per_node.value(), node, planned.members(node).to_string(),
            found.to_string(), real.nodes->name(node)),
        "launch that many consecutive ranks on each node, or change or leave out ranks_per_node");
  }
}

/// Checks only the nodes' sizes. If the plan has one smaller node, any real node may be that one.
void check_node_sizes(const Spec& spec, const Partition& planned, const Placement& real) {
  const Partition& nodes = real.nodes.value();
  const int last = planned.members(planned.count() - 1).size();
  bool last_is_found = false;
  for (int node = 0; node < nodes.count(); ++node) {
    const int size = nodes.members(node).size();
    if (size == planned.members(0).size() || (size == last && !std::exchange(last_is_found, true)))
      continue;
    throw SpecError(
        spec.where("cluster.ranks_per_node"),
        fmt::format("ranks_per_node is {}, but {} holds {}", spec.cluster.ranks_per_node.value(),
                    describe_part(real, Boundary::kNode, node), size),
        "launch that many ranks on each node, or change or leave out ranks_per_node");
  }
}

void check_domains(const Spec& spec, const Partition& planned, const Placement& real) {
  for (int domain = 0; domain < planned.count(); ++domain) {
    const auto crossing = find_crossing(planned.members(domain), real, Boundary::kDomain);
    if (!crossing) continue;
    throw SpecError(
        spec.where("cluster.ranks_per_domain"),
        fmt::format("with ranks_per_domain {}, each `domain` group must lie in one domain, but {}",
                    spec.cluster.ranks_per_domain.value(), *crossing),
        real.has_own_domains() ? "launch that many consecutive ranks in each domain, set "
                                 "`placement: pack`, or change or leave out ranks_per_domain"
                               : "no rank has found a domain larger than its node: set "
                                 "RANKMESH_DOMAIN on each rank, or leave out ranks_per_domain");
  }
}

/// Applies `blocks` to the processes, sorted by domain and node. The sort uses the launcher's
/// numbers, so the result is the same before and after packing.
Partition in_location_order(const Partition& blocks, const Placement& real) {
  const int world_size = blocks.world_size();
  std::vector<int> rank_of(world_size);
  for (const GlobalRank rank : Ranks::range(0, world_size))
    rank_of[real.launcher_rank(rank)] = rank.value();
  const Placement launched = real.reordered(Ranks(rank_of));
  std::vector<int> places(world_size);
  for (int place = 0; const int process : launched.ranks_by_location())
    places[rank_of[process]] = place++;
  return blocks.among(Ranks(std::move(places)));
}

}  // namespace

Placement planned_placement(const Spec& spec, int world_size) {
  const auto& [per_node, per_domain, policy] = spec.cluster;
  Placement planned{planned_blocks(spec, "cluster.ranks_per_node", per_node, world_size),
                    planned_blocks(spec, "cluster.ranks_per_domain", per_domain, world_size)};
  if (!per_node || !per_domain || *per_domain % *per_node == 0) return planned;
  throw SpecError(spec.where("cluster.ranks_per_domain"),
                  fmt::format("a domain holds whole nodes, but ranks_per_domain {} is not a "
                              "multiple of ranks_per_node {}",
                              *per_domain, *per_node),
                  fmt::format("use a multiple of {}", *per_node));
}

Placement with_planned_domains(const Spec& spec, Placement real) {
  if (!real.domains) return real;
  const std::optional<Partition> planned =
      planned_placement(spec, real.domains->world_size()).domains;
  if (!planned || planned->count() <= real.domains->count()) return real;
  const Partition wanted = is_packed(spec) ? in_location_order(*planned, real) : *planned;
  if (wanted.nests_in(*real.domains)) real.domains = wanted;
  return real;
}

void check_cluster(const Spec& spec, const Placement& real) {
  const Placement planned = planned_placement(spec, real.nodes.value().world_size());
  if (planned.nodes && is_packed(spec)) check_node_sizes(spec, *planned.nodes, real);
  if (planned.nodes && !is_packed(spec)) check_node_order(spec, *planned.nodes, real);
  if (!planned.domains) return;
  // A packed job accepts domains of any size, but there must be domains.
  const bool lacks_domains =
      !real.has_own_domains() && planned.domains->count() < real.nodes->count();
  if (!is_packed(spec) || lacks_domains) check_domains(spec, *planned.domains, real);
}

}  // namespace rankmesh::detail
