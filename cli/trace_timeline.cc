#include "rankmesh/cli/trace_timeline.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/comm/operation.h"

namespace rankmesh::cli {
namespace {

/// A collective, as all its members name it: its group, that one's first member, and its number.
using Meeting = std::tuple<std::string, int, std::int64_t>;

/// When each of the rank's collectives ended, of those that all members leave together.
std::map<Meeting, std::int64_t> meetings_in(const RankDump& dump) {
  std::map<Meeting, std::int64_t> ends;
  for (const auto& [id, call] : dump.calls) {
    const auto known = std::ranges::find(detail::kOperationNames, call.operation);
    const auto operation = static_cast<detail::Operation>(known - detail::kOperationNames.begin());
    if (detail::ends_together(operation) && call.state == "completed" && call.end_us &&
        dump.groups.contains(call.group))
      ends[{call.group, dump.groups.at(call.group)[0].value(), call.sequence}] = *call.end_us;
  }
  return ends;
}

/// By rank: what to add to its clock. Hosts' clocks differ, so each rank is set by the collectives
/// that it shares with those that are set already.
std::map<int, std::int64_t> clock_offsets(const Dumps& dumps) {
  std::map<int, std::map<Meeting, std::int64_t>> unset;
  for (const auto& [rank, dump] : dumps) unset[rank] = meetings_in(dump);
  std::map<int, std::int64_t> offsets;
  std::map<Meeting, std::int64_t> agreed;
  const auto set = [&](auto rank, std::int64_t offset) {
    offsets[rank->first] = offset;
    for (const auto& [meeting, end] : rank->second) agreed.try_emplace(meeting, end + offset);
    return unset.erase(rank);
  };
  while (!unset.empty()) {
    const std::size_t before = unset.size();
    for (auto rank = unset.begin(); rank != unset.end();) {
      std::vector<std::int64_t> gaps;
      for (const auto& [meeting, end] : rank->second) {
        if (agreed.contains(meeting)) gaps.push_back(agreed[meeting] - end);
      }
      std::ranges::sort(gaps);
      rank = gaps.empty() ? std::next(rank) : set(rank, gaps[gaps.size() / 2]);
    }
    if (unset.size() == before) set(unset.begin(), 0);
  }
  return offsets;
}

/// Events on one track may not overlap, so calls in flight together each get a track.
class Tracks {
 public:
  /// Its number, and whether it is new.
  std::pair<int, bool> place(const std::string& group, std::int64_t start, std::int64_t end) {
    const auto free = std::ranges::find_if(
        tracks_, [&](const auto& track) { return track.first == group && track.second <= start; });
    const auto number = static_cast<int>(free - tracks_.begin());
    const bool is_new = free == tracks_.end();
    (is_new ? tracks_.emplace_back() : *free) = {group, end};
    return {number, is_new};
  }

 private:
  std::vector<std::pair<std::string, std::int64_t>> tracks_;  // the group, and when it is free
};

}  // namespace

bool write_timeline(const Dumps& dumps, const std::optional<Plan>& plan, std::ostream& out) {
  constexpr std::int64_t kUntimedUs = 1000;
  std::map<int, std::int64_t> offsets = clock_offsets(dumps);
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
  std::int64_t last = 0;
  bool has_times = true;
  for (const auto& [rank, dump] : dumps) {
    for (const auto& [id, call] : dump.calls) {
      has_times &= call.start_us.has_value();
      if (!call.start_us) continue;
      first = std::min(first, *call.start_us + offsets[rank]);
      last = std::max(last, call.end_us.value_or(*call.start_us) + offsets[rank]);
    }
  }

  // Written as it goes, since a large job's events do not fit in memory twice.
  const char* separator = "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n";
  const auto emit = [&](const nlohmann::json& event) {
    out << std::exchange(separator, ",\n") << event.dump();
  };
  for (const auto& [rank, dump] : dumps) {
    const auto name = [&, pid = rank](const char* of, int track, const std::string& text) {
      emit({{"ph", "M"}, {"name", of}, {"pid", pid}, {"tid", track}, {"args", {{"name", text}}}});
    };
    name("process_name", 0, plan ? plan->describe(GlobalRank(rank)) : fmt::format("rank {}", rank));
    Tracks tracks;
    std::int64_t end = 0;
    for (const auto& [id, call] : dump.calls) {
      const std::int64_t start = call.start_us ? *call.start_us + offsets[rank] - first : end;
      const std::int64_t untimed_end =
          call.start_us ? std::max(last - first, start + kUntimedUs)
                        : start + std::llround(call.duration_ms.value_or(1) * kUntimedUs);
      end = call.end_us ? *call.end_us + offsets[rank] - first : untimed_end;
      const auto [track, is_new] = tracks.place(call.group, start, end);
      if (is_new) name("thread_name", track, call.group);
      nlohmann::json details = {
          {"sequence", call.sequence}, {"signature", call.signature}, {"state", call.state}};
      if (call.peer) details["peer"] = *call.peer;
      if (call.duration_ms) details["duration_ms"] = *call.duration_ms;
      emit({{"ph", "X"},
            {"name", call.group + "." + call.operation},
            {"cat", call.group},
            {"pid", rank},
            {"tid", track},
            {"ts", start},
            {"dur", end - start},
            {"args", std::move(details)}});
    }
  }
  out << "\n]}\n";
  return has_times;
}

}  // namespace rankmesh::cli
