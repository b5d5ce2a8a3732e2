#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "rankmesh/control/describe.h"
#include "rankmesh/groups/status/report.h"

namespace rankmesh {
namespace {

using State = JobReport::Rank::State;

/// Replaces control characters. Names come from the job's program, and must not be able to control
/// the reader's terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char each) { return each != '\n' && (each < ' ' || each == 0x7f); }, '?');
  return text;
}

/// Splits the ranks into sets that have the same `key`, and returns the largest set first.
template <typename Key>
auto ranks_grouped_by(const JobReport& report, const Key& key) {
  std::map<std::invoke_result_t<Key, JobReport::Rank>, std::set<int>> by_key;
  for (const JobReport::Rank& rank : report.ranks) by_key[key(rank)].insert(rank.rank);
  std::vector<std::set<int>> sets;
  sets.reserve(by_key.size());
  for (auto& [value, ranks] : by_key) sets.push_back(std::move(ranks));
  std::ranges::sort(
      sets, {}, [](const auto& ranks) { return std::pair(-std::ssize(ranks), *ranks.begin()); });
  return sets;
}

std::string activity_of(const JobReport& report, const std::set<int>& ranks) {
  const JobReport::Rank& first = report.ranks.at(*ranks.begin());
  const auto verb = [&](const char* of_one, const char* of_several) {
    return detail::name_ranks(ranks) + " " + (ranks.size() == 1 ? of_one : of_several);
  };
  double longest = 0;
  for (const int rank : ranks) longest = std::max(longest, report.ranks.at(rank).waited_s);
  switch (first.state) {
    case State::kWorking:
      return verb("is", "are") + (first.line.empty() ? " in no call" : " at " + first.line);
    case State::kWaiting:
      return fmt::format("{} in {}{}", verb("waits", "wait"), first.call,
                         longest < 1 ? "" : fmt::format(", for {:.0f} s", longest));
    case State::kClosed:
      return verb("has", "have") + " closed";
    case State::kStopped:
      return verb("is", "are") + " stopped or frozen";
    case State::kDead:
      return verb("is", "are") + " dead";
    default:
      return verb("is", "are") + " unreachable";
  }
}

std::string activities(const JobReport& report) {
  constexpr std::size_t kMostAtEachEnd = 12;
  const auto sets = ranks_grouped_by(report, [](const JobReport::Rank& rank) {
    return std::pair(rank.state, rank.state == State::kWorking ? rank.line : rank.call);
  });
  std::string text;
  for (std::size_t i = 0; i < sets.size(); ++i) {
    const State state = report.ranks.at(*sets[i].begin()).state;
    const bool is_usual = state == State::kWorking || state == State::kWaiting;
    if (!is_usual || i < kMostAtEachEnd || i + kMostAtEachEnd >= sets.size()) {
      text += activity_of(report, sets[i]) + "\n";
    } else if (i == kMostAtEachEnd) {
      text += "... more lines are left out; --json lists every rank\n";
    }
  }
  return text;
}

std::string lateness(const JobReport& report) {
  constexpr std::size_t kMostShown = 16;
  std::string text;
  for (const auto& [rank, late_ms, share, group] :
       std::span(report.stragglers).first(std::min(kMostShown, report.stragglers.size()))) {
    text += fmt::format("straggler: rank {} on {} is {:.1f} ms late in {}, {:.0f}% of the time\n",
                        rank, report.ranks.at(rank).host, late_ms, group, 100 * share);
  }
  if (report.stragglers.size() > kMostShown)
    text += fmt::format("and {} more stragglers\n", report.stragglers.size() - kMostShown);
  if (report.stragglers.size() > 1 && !report.stragglers_host.empty())
    text += fmt::format("all the late ranks share the node {}\n", report.stragglers_host);
  return text;
}

/// Shows the rarest stacks first, because those are the most likely to explain a problem.
std::string stacks(const JobReport& report) {
  constexpr std::size_t kMostShown = 8;
  auto sets = ranks_grouped_by(report, [](const JobReport::Rank& rank) { return rank.stack; });
  std::erase_if(sets,
                [&](const auto& ranks) { return report.ranks[*ranks.begin()].stack.empty(); });
  std::ranges::stable_sort(sets, {}, &std::set<int>::size);
  std::string text;
  for (const auto& ranks : std::span(sets).first(std::min(kMostShown, sets.size()))) {
    text += "\n" + detail::name_ranks(ranks) + ":\n";
    for (const std::string& frame : report.ranks[*ranks.begin()].stack) text += "  " + frame + "\n";
  }
  if (sets.size() > kMostShown)
    text += fmt::format("\n{} more stacks are left out; --json has them all\n",
                        sets.size() - kMostShown);
  return text;
}

}  // namespace

std::string to_text(const JobReport& report, bool with_stacks) {
  const std::string heading =
      report.verdict ? "the job is stuck: " + report.verdict->text : "the job is not stuck";
  return printable(heading + "\n\n" + activities(report) + lateness(report) +
                   (with_stacks ? stacks(report) : ""));
}

}  // namespace rankmesh
