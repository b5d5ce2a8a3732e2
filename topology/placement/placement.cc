#include "rankmesh/topology/placement.h"

#include <algorithm>
#include <utility>

namespace rankmesh {

Placement Placement::blocks(int world_size, int ranks_per_node) {
  const Partition nodes = Partition::blocks(world_size, ranks_per_node);
  return {nodes, nodes};
}

Placement Placement::from_hosts(const std::vector<std::string>& hosts,
                                std::vector<std::string> domains) {
  domains.resize(hosts.size());
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (domains[rank].empty()) domains[rank] = hosts[rank];
  }
  const Partition nodes = Partition::by_names(hosts);
  return {nodes, domains == hosts ? nodes : Partition::by_names(domains)};
}

bool Placement::has_own_domains() const {
  return domains && (!nodes || nodes->count() != domains->count() || !nodes->nests_in(*domains));
}

Placement Placement::completed(int world_size) const {
  const Partition hosts =
      nodes.value_or(domains.value_or(Partition::blocks(world_size, world_size)));
  return {hosts, domains.value_or(hosts), launcher_ranks};
}

std::vector<int> Placement::ranks_by_location() const {
  const Partition* outer = &(domains ? domains : nodes).value();
  const Partition* inner = &(nodes ? nodes : domains).value();
  if (!inner->nests_in(*outer)) std::swap(inner, outer);
  std::vector<int> ranks = Ranks::range(0, outer->world_size()).to_vector();
  std::ranges::stable_sort(ranks, {}, [&](int rank) {
    return std::pair(outer->of(GlobalRank(rank)), inner->of(GlobalRank(rank)));
  });
  return ranks;
}

Placement Placement::among(const Ranks& ranks) const {
  const auto narrow = [&](const std::optional<Partition>& parts) {
    return parts ? std::optional(parts->among(ranks)) : std::nullopt;
  };
  const Ranks launched = launcher_ranks ? launcher_ranks->select(ranks) : ranks;
  const bool has_moved = launched != Ranks::range(0, ranks.size());
  return {narrow(nodes), narrow(domains), has_moved ? std::optional(launched) : std::nullopt};
}

Placement Placement::reordered(const Ranks& order) const {
  if (order == Ranks::range(0, order.size())) return *this;
  return Placement{nodes, domains}.among(order);
}

}  // namespace rankmesh
