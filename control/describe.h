#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include <fmt/ranges.h>

#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// Names a rank for a message, such as "rank 5 (tp 1, pp 1)".
using DescribeRank = std::function<std::string(GlobalRank)>;

/// Returns a name such as "rank 5". Use it where there is no mesh to give coordinates.
inline std::string describe_plainly(GlobalRank rank) {
  return "rank " + std::to_string(rank.value());
}

/// Describes a single rank in full, and lists several by number, as in "ranks [5, 7]".
inline std::string describe_all(const std::vector<GlobalRank>& ranks,
                                const DescribeRank& describe) {
  if (ranks.size() == 1) return describe(ranks.front());
  return "ranks " + Ranks(std::vector<int>(ranks.begin(), ranks.end())).to_string();
}

/// Returns a list such as "0-2, 5". A long list is cut short, and then ends with its count.
inline std::string abbreviate(const std::set<int>& numbers) {
  constexpr std::size_t kMostRuns = 16;
  std::vector<std::string> runs;
  for (auto last = numbers.begin(); last != numbers.end() && runs.size() <= kMostRuns; ++last) {
    const int first = *last;
    while (numbers.contains(*last + 1)) ++last;
    runs.push_back(first == *last ? std::to_string(first) : fmt::format("{}-{}", first, *last));
  }
  if (runs.size() > kMostRuns) runs.back() = fmt::format("... ({} in all)", numbers.size());
  return fmt::format("{}", fmt::join(runs, ", "));
}

/// Returns "rank 3", or a list such as "ranks 0-2, 5".
inline std::string name_ranks(const std::set<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + abbreviate(ranks);
}

}  // namespace rankmesh::detail
