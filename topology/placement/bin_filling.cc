#include "rankmesh/topology/placement/bin_filling.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace rankmesh::detail {
namespace {

/// Enumerates the ways to fill a bin from the items that are `left`, the greediest way first.
class Choices {
 public:
  Choices(const std::vector<int>& sizes, const Counts& left) : sizes_(sizes), left_(left) {}

  [[nodiscard]] int total(const Counts& choice) const {
    return std::inner_product(choice.begin(), choice.end(), sizes_.begin(), 0);
  }

  [[nodiscard]] Counts first(int room) const {
    Counts choice(sizes_.size());
    top_up(choice, 0, room);
    return choice;
  }

  /// Moves to the next choice, if there is one. It never takes fewer of the last kind alone, which
  /// could only leave a gap.
  bool advance(Counts& choice, int room) const {
    for (std::size_t kind = choice.size() - 1; kind-- > 0;) {
      if (choice[kind] == 0) continue;
      --choice[kind];
      top_up(choice, kind + 1, room);
      return true;
    }
    return false;
  }

 private:
  void top_up(Counts& choice, std::size_t first_kind, int room) const {
    for (std::size_t kind = 0; kind < choice.size(); ++kind) {
      if (kind >= first_kind) choice[kind] = std::min(left_[kind], room / sizes_[kind]);
      room -= choice[kind] * sizes_[kind];
    }
  }

  const std::vector<int>& sizes_;
  const Counts& left_;
};

Counts combined(Counts counts, const Counts& other, const auto& operation) {
  std::ranges::transform(counts, other, counts.begin(), operation);
  return counts;
}

}  // namespace

std::optional<std::vector<Counts>> fill_bins(
    const std::vector<int>& bins, const std::vector<int>& sizes, Counts items, SearchBudget& budget,
    const std::function<bool(std::size_t bin, const Counts&)>& accepts) {
  constexpr int kCostOfATry = 16;  // in steps, plus one for each kind
  const Choices choices(sizes, items);
  std::vector<Counts> taken;
  std::set<Counts> dead_ends;  // leftover items that cannot fill the remaining bins
  for (Counts choice = choices.first(bins[0]); !budget.is_spent();) {
    const std::size_t bin = taken.size();
    if (Counts rest = combined(items, choice, std::minus()); choices.total(choice) == bins[bin] &&
                                                             !dead_ends.contains(rest) &&
                                                             (!accepts || accepts(bin, choice))) {
      items = std::move(rest);
      taken.push_back(std::move(choice));
      if (taken.size() == bins.size()) return taken;
      choice = choices.first(bins[bin + 1]);
      continue;
    }
    budget.steps -= kCostOfATry + std::ssize(sizes);
    while (!choices.advance(choice, bins[taken.size()])) {
      if (taken.empty()) return std::nullopt;
      budget.steps -= kCostOfATry + std::ssize(sizes);
      dead_ends.insert(items);
      choice = std::move(taken.back());
      taken.pop_back();
      items = combined(items, choice, std::plus());
    }
  }
  return std::nullopt;
}

}  // namespace rankmesh::detail
