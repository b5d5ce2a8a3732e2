#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

/// Exact bin packing, in which every bin must end up full. It is meant for items of only a few
/// kinds.
namespace rankmesh::detail {

/// The number of items of each kind.
using Counts = std::vector<int>;

/// Limits a search, since the problem is NP-hard. It counts steps and not time, so that the outcome
/// is the same on every machine.
struct SearchBudget {
  std::int64_t steps;

  [[nodiscard]] bool is_spent() const { return steps < 0; }
};

/// Distributes `items` over `bins`, and returns how many of each kind go into each bin. Returns
/// nothing if that is impossible, or if the budget runs out.
///
/// `sizes` gives the size of each kind, largest first, and the items' total size must equal the
/// bins' total capacity. If `accepts` is given, it must approve the contents of each bin. The
/// search is greedy first, so it does not backtrack where taking the largest items that fit
/// succeeds.
std::optional<std::vector<Counts>> fill_bins(
    const std::vector<int>& bins, const std::vector<int>& sizes, Counts items, SearchBudget& budget,
    const std::function<bool(std::size_t bin, const Counts&)>& accepts = {});

}  // namespace rankmesh::detail
