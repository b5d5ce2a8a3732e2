#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "rankmesh/control/describe.h"
#include "rankmesh/groups/status/default_group.h"
#include "rankmesh/groups/status/job_names.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/groups/status/stack.h"

namespace rankmesh {
namespace {

using State = JobReport::Rank::State;

/// Describes a process that does not answer.
const char* absence(State state) {
  if (state == State::kStopped) return "stopped or frozen";
  return state == State::kDead ? "dead" : "unreachable";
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
    default:
      return verb("is ", "are ") + absence(first.state);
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
  for (const auto& [mesh, stage, ranks, share, others_share] : report.slow_stages) {
    text += fmt::format(
        "slow stage: pipeline stage {}{} ({}) works {:.0f}% of the time, and the others {:.0f}%\n",
        stage, mesh.empty() ? "" : " of " + mesh, detail::name_ranks({ranks.begin(), ranks.end()}),
        100 * share, 100 * others_share);
  }
  return text;
}

std::string recovery(const JobReport& report) {
  if (report.generation == 0 && report.spares.empty()) return "";
  std::set<int> ready;
  std::string absent;
  for (const auto& [number, state, host] : report.spares) {
    if (state == State::kWaiting) {
      ready.insert(number);
    } else {
      absent += fmt::format("the spare with launcher rank {} is {}\n", number, absence(state));
    }
  }
  return fmt::format("generation {}; spares that are ready: {}{}\n{}", report.generation,
                     ready.size(),
                     ready.empty() ? "" : " (launcher " + detail::name_ranks(ready) + ")", absent);
}

/// Shows the stacks of served functions, and then the ranks' own. Of each kind the rarest come
/// first, because those are the most likely to explain a problem.
std::string stacks(const JobReport& report) {
  constexpr std::size_t kMostShown = 8;
  using Key = std::pair<std::string, std::vector<std::string>>;  // A title, and the frames.
  using Ranked = std::map<Key, std::set<int>>;
  Ranked served;
  Ranked own;
  const auto key_of = [](const std::string& title, std::vector<std::string> frames) {
    std::ranges::transform(frames, frames.begin(), detail::without_folder);
    return Key(title, frames);
  };
  for (const JobReport::Rank& rank : report.ranks) {
    if (!rank.stack.empty()) own[key_of("", rank.stack)].insert(rank.rank);
    for (const auto& [group, function, line, stack] : rank.serving)
      served[key_of(fmt::format(", serving '{}' on {}", function, group), stack)].insert(rank.rank);
  }
  std::string text;
  std::size_t left_out = 0;
  for (const Ranked* kind : {&served, &own}) {
    std::vector<std::pair<Key, std::set<int>>> sorted(kind->begin(), kind->end());
    std::ranges::stable_sort(sorted, {}, [](const auto& each) {
      return std::pair(each.second.size(), *each.second.begin());
    });
    sorted.resize(std::min(kMostShown, sorted.size()));
    left_out += kind->size() - sorted.size();
    for (const auto& [key, ranks] : sorted) {
      text += "\n" + detail::name_ranks(ranks) + key.first + ":\n";
      for (const std::string& frame : key.second) text += "  " + frame + "\n";
    }
  }
  if (left_out > 0)
    text += fmt::format("\n{} more stacks are left out; --json has them all\n", left_out);
  return text;
}

std::string heading(const JobReport& report) {
  std::string unseen;
  if (report.foreign_default_group) unseen = fmt::format("\n  {}", detail::kForeignDefaultGroup);
  for (const std::string& name : report.other_collections) {
    unseen += "\n  a rank has another collection, whose calls are not shown; on its host, run: " +
              fmt::format("rankmesh status {}", name);
  }
  if (report.verdict) return "the job is stuck: " + report.verdict->text + unseen;
  const std::string idle =
      fmt::format("no rank has made a call{} for {:.0f} s",
                  unseen.empty() ? "" : " that this report covers", report.idle_s);
  if (report.stalled) return "the job may be stuck: " + idle + unseen;
  return fmt::format("the job is not stuck{}{}{}",
                     unseen.empty() ? "" : " in any call that this report covers",
                     report.idle_s < 1 ? "" : ", but " + idle, unseen);
}

}  // namespace

std::string to_text(const JobReport& report, bool with_stacks) {
  return detail::printable(heading(report) + "\n\n" + activities(report) + lateness(report) +
                           recovery(report) + (with_stacks ? stacks(report) : ""));
}

}  // namespace rankmesh
