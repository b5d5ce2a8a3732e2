// In this file, the outer sets are called domains and the inner ones nodes. Required sets with the
// same sizes are interchangeable, so the search only counts how many there are of each kind.

#include "rankmesh/topology/placement/nested_packing.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

namespace rankmesh::detail {
namespace {

using Sizes = std::vector<int>;

Sizes sizes_of(const Sets& sets) {
  Sizes sizes;
  sizes.reserve(sets.size());
  for (const std::vector<int>& set : sets) sizes.push_back(static_cast<int>(set.size()));
  return sizes;
}

int sum_of(const Sizes& sizes) {
  return std::reduce(sizes.begin(), sizes.end());
}

class NestedPacker {
 public:
  NestedPacker(const NestedSets& required, const NestedSets& machine, SearchBudget& budget)
      : machine_(machine), budget_(budget) {
    std::map<std::pair<int, Sizes>, std::deque<const Sets*>, std::greater<>> by_sizes;
    for (const Sets& sets : required) {
      Sizes sizes = sizes_of(sets);
      std::ranges::sort(sizes, std::greater());
      by_sizes[{sum_of(sizes), sizes}].push_back(&sets);
    }
    for (auto& [sizes, waiting] : by_sizes)
      kinds_.push_back({sizes.first, sizes.second, std::move(waiting)});
  }

  std::optional<std::vector<int>> pack() {
    Sizes domains;
    for (const Sets& nodes : machine_) domains.push_back(sum_of(sizes_of(nodes)));
    Sizes sizes;
    Counts counts;
    for (const Kind& kind : kinds_) {
      sizes.push_back(kind.size);
      counts.push_back(static_cast<int>(kind.waiting.size()));
    }
    const auto taken =
        fill_bins(domains, sizes, counts, budget_, [&](std::size_t domain, const Counts& choice) {
          return fill_nodes(domain, choice).taken.has_value();
        });
    if (!taken) return std::nullopt;
    std::vector<int> order(sum_of(domains));
    for (std::size_t domain = 0; domain < machine_.size(); ++domain)
      fill_domain(domain, (*taken)[domain], order);
    return order;
  }

 private:
  struct Kind {
    int size;
    Sizes inner_sizes;
    std::deque<const Sets*> waiting;
  };
  struct NodeFilling {
    Sizes sizes;
    std::optional<std::vector<Counts>> taken;
  };

  const NodeFilling& fill_nodes(std::size_t domain, const Counts& choice) {
    const Sizes nodes = sizes_of(machine_[domain]);
    const auto [entry, is_new] = fillings_.try_emplace({nodes, choice});
    if (!is_new) return entry->second;
    std::map<int, int, std::greater<>> by_size;
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
      if (choice[kind] == 0) continue;
      for (const int size : kinds_[kind].inner_sizes) by_size[size] += choice[kind];
    }
    const auto sizes = std::views::keys(by_size);
    const auto counts = std::views::values(by_size);
    NodeFilling& filling = entry->second;
    filling.sizes = {sizes.begin(), sizes.end()};
    filling.taken = fill_bins(nodes, filling.sizes, {counts.begin(), counts.end()}, budget_);
    return filling;
  }

  /// Places lower ranks first, which keeps neighbours in the mesh together wherever possible.
  void fill_domain(std::size_t domain, const Counts& choice, std::vector<int>& order) {
    std::vector<const std::vector<int>*> inner_sets;
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
      for (int count = 0; count < choice[kind]; ++count, kinds_[kind].waiting.pop_front()) {
        for (const std::vector<int>& set : *kinds_[kind].waiting.front())
          inner_sets.push_back(&set);
      }
    }
    const auto by_size_then_rank = [](const std::vector<int>* set) {
      return std::pair(-std::ssize(*set), set->front());
    };
    std::ranges::sort(inner_sets, {}, by_size_then_rank);

    const auto& [sizes, taken] = fill_nodes(domain, choice);
    std::vector<decltype(inner_sets)::iterator> next;
    for (const int size : sizes)
      next.push_back(std::ranges::lower_bound(inner_sets, std::pair<std::ptrdiff_t, int>(-size, 0),
                                              {}, by_size_then_rank));
    for (std::size_t node = 0; node < machine_[domain].size(); ++node) {
      std::vector<int> ranks;
      for (std::size_t kind = 0; kind < sizes.size(); ++kind) {
        for (int count = 0; count < taken.value()[node][kind]; ++count)
          std::ranges::copy(**next[kind]++, std::back_inserter(ranks));
      }
      std::ranges::sort(ranks);
      for (std::size_t i = 0; i < ranks.size(); ++i) order[ranks[i]] = machine_[domain][node][i];
    }
  }

  const NestedSets& machine_;
  SearchBudget& budget_;
  std::vector<Kind> kinds_;  // largest first
  std::map<std::pair<Sizes, Counts>, NodeFilling> fillings_;
};

}  // namespace

std::optional<std::vector<int>> pack_nested_sets(const NestedSets& required,
                                                 const NestedSets& machine, SearchBudget& budget) {
  return NestedPacker(required, machine, budget).pack();
}

}  // namespace rankmesh::detail
