#include "rankmesh/topology/base/spelling.h"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {
namespace {

constexpr std::size_t kLongestQuoted = 64;
constexpr std::size_t kLongestChoices = 800;

/// Counts the insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string normalize(std::string_view word) {
  std::string result(word.substr(std::min(word.find_first_not_of('-'), word.size())));
  std::ranges::transform(result, result.begin(), [](unsigned char letter) {
    return static_cast<char>(letter == '-' ? '_' : std::tolower(letter));
  });
  return result;
}

std::string replaced(std::string_view text, char character, std::string_view with) {
  std::string result;
  for (const char each : text) result += each == character ? with : std::string_view(&each, 1);
  return result;
}

std::string quote(std::string_view text) {
  const std::string escaped = fmt::format("{:?}", text.substr(0, kLongestQuoted));
  return fmt::format("'{}{}'", escaped.substr(1, escaped.size() - 2),
                     text.size() > kLongestQuoted ? "..." : "");
}

std::string suggest(std::string_view word, const std::vector<std::string>& choices,
                    const std::vector<std::string>& synonyms) {
  const std::string typed = normalize(word.substr(0, kLongestQuoted));
  std::string guess;
  std::size_t least = (typed.size() / 2) + 1;
  for (const auto* candidates : {&choices, &synonyms}) {
    for (const std::string& candidate : *candidates) {
      // A longer form of a choice, such as `tp_size` for `tp`, counts as two typos.
      const std::size_t distance = std::min(edit_distance(typed, normalize(excerpt(candidate))),
                                            typed.starts_with(candidate + "_") ? 2 : least);
      if (distance < least) {
        least = distance;
        guess = fmt::format("did you mean '{}'? ", excerpt(candidate));
      }
    }
  }
  return fmt::format("{}{}he choices are {}", guess, guess.empty() ? 't' : 'T',
                     excerpt(fmt::to_string(fmt::join(choices, ", ")), kLongestChoices));
}

}  // namespace rankmesh::detail
