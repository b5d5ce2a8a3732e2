#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

/// Bin packing in which every bin ends up full, for items of few kinds.
namespace rankmesh::detail {

/// How many items there are of each kind.
using Counts = std::vector<int>;

/// The problem is NP-hard, so searches draw on a budget. It counts steps, which keeps the outcome
/// the same on every machine.
struct SearchBudget {
  std::int64_t steps;

  [[nodiscard]] bool is_spent() const { return steps < 0; }
};

/// What each bin takes of `items`, whose kinds have these `sizes`, largest first. They are as much
/// in all as the `bins` hold. A bin takes only what it `accepts`. Nothing if there is no way, or if
/// the budget is spent. Where the largest that fit will always do, it never has to search.
std::optional<std::vector<Counts>> fill_bins(
    const std::vector<int>& bins, const std::vector<int>& sizes, Counts items, SearchBudget& budget,
    const std::function<bool(std::size_t bin, const Counts&)>& accepts = {});

}  // namespace rankmesh::detail
