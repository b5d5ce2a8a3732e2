#include "rankmesh/topology/placement.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/topology/error.h"

namespace rankmesh {

struct Placement::Irregular {
  std::vector<int> node_of;
  std::vector<std::vector<int>> ranks_on;
};

Placement::Placement(int world_size, int ranks_per_node)
    : world_size_(world_size), ranks_per_node_(std::min(ranks_per_node, world_size)) {
  if (ranks_per_node_ < 1) {
    throw ArgumentError(
        fmt::format("cannot place {} ranks, {} to a node", world_size, ranks_per_node));
  }
}

Placement Placement::blocks(int world_size, int ranks_per_node) {
  return {world_size, ranks_per_node};
}

Placement Placement::from_hosts(const std::vector<std::string>& hosts) {
  std::unordered_map<std::string, int> numbers;
  std::vector<int> node_of;
  node_of.reserve(hosts.size());
  for (const std::string& host : hosts) {
    node_of.push_back(numbers.emplace(host, numbers.size()).first->second);
  }
  Placement placement(static_cast<int>(node_of.size()),
                      static_cast<int>(std::ranges::count(node_of, 0)));
  bool regular = true;
  std::vector<std::vector<int>> ranks_on(std::ranges::max(node_of) + 1);
  for (int rank = 0; rank < placement.world_size_; ++rank) {
    regular = regular && node_of[rank] == rank / placement.ranks_per_node_;
    ranks_on.at(node_of[rank]).push_back(rank);
  }
  if (!regular) {
    placement.irregular_ =
        std::make_shared<Irregular>(Irregular{std::move(node_of), std::move(ranks_on)});
  }
  return placement;
}

Placement Placement::slice(int first, int count) const {
  if (first == 0 && count == world_size_) return *this;
  if (!irregular_ && first % ranks_per_node_ == 0) return blocks(count, ranks_per_node_);
  std::vector<std::string> hosts;
  for (const GlobalRank rank : Ranks::range(first, count))
    hosts.push_back(std::to_string(node_of(rank)));
  return from_hosts(hosts);
}

int Placement::node_count() const {
  return irregular_ ? static_cast<int>(irregular_->ranks_on.size())
                    : ((world_size_ - 1) / ranks_per_node_) + 1;
}

int Placement::node_of(GlobalRank rank) const {
  if (rank.value() < 0 || rank.value() >= world_size_) {
    throw ArgumentError(
        fmt::format("there is no rank {} in a world of {}", rank.value(), world_size_));
  }
  return irregular_ ? irregular_->node_of[rank.value()] : rank.value() / ranks_per_node_;
}

int Placement::local_rank(GlobalRank rank) const {
  return ranks_on(node_of(rank)).index_of(rank).value();
}

Ranks Placement::ranks_on(int node) const {
  if (node < 0 || node >= node_count()) {
    throw ArgumentError(fmt::format("there is no node {} among {}", node, node_count()));
  }
  if (irregular_) return Ranks(irregular_->ranks_on[node]);
  const int first = node * ranks_per_node_;
  return Ranks::range(first, std::min(ranks_per_node_, world_size_ - first));
}

Ranks Placement::with_local_rank(int local_rank) const {
  if (local_rank < 0) throw ArgumentError(fmt::format("local rank {} is negative", local_rank));
  if (!irregular_) {
    if (local_rank >= ranks_per_node_) return {};
    return Ranks::range(local_rank, ((world_size_ - 1 - local_rank) / ranks_per_node_) + 1,
                        ranks_per_node_);
  }
  std::vector<int> members;
  for (const std::vector<int>& ranks : irregular_->ranks_on) {
    if (std::cmp_less(local_rank, ranks.size())) members.push_back(ranks[local_rank]);
  }
  return Ranks(std::move(members));
}

}  // namespace rankmesh
