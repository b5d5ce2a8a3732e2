#include "rankmesh/cli/trace_timeline.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>
#include <ranges>
#include <tuple>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/comm/types/operation.h"

namespace rankmesh::cli {
namespace {

/// A collective that ends at the same moment on all its members, and so can align their clocks.
struct SharedCollective {
  std::vector<int> ranks;                  ///< those whose dumps record its end
  std::optional<std::int64_t> agreed_end;  ///< according to the first of them to be aligned
};

/// Returns what to add to each rank's clock, since the clocks of hosts differ. Ranks are aligned
/// breadth first, each by the collectives that it shares with ranks that are already aligned.
std::map<int, std::int64_t> clock_offsets(const Dumps& dumps) {
  // A collective is identified by its group's first member, its sequence number and its group's
  // name.
  std::map<std::tuple<GlobalRank, std::int64_t, std::string_view>, SharedCollective> collectives;
  std::map<int, std::vector<std::pair<SharedCollective*, std::int64_t>>> ends;
  for (const auto& [rank, dump] : dumps) {
    for (const auto& [id, call] : dump.calls) {
      const auto known = std::ranges::find(detail::kOperationNames, call.operation);
      const auto operation =
          static_cast<detail::Operation>(known - detail::kOperationNames.begin());
      if (!detail::ends_together(operation) || call.state != "completed" || !call.end_us ||
          !dump.groups.contains(call.group))
        continue;
      SharedCollective& collective =
          collectives[{dump.groups.at(call.group)[0], call.sequence, call.group}];
      collective.ranks.push_back(rank);
      ends[rank].emplace_back(&collective, *call.end_us);
    }
  }

  std::map<int, std::int64_t> offsets;  // of the ranks that are aligned or queued
  std::queue<int> queue;
  const auto enqueue = [&](int rank) {
    if (offsets.try_emplace(rank).second) queue.push(rank);
  };
  for (const int first : std::views::keys(dumps)) {
    for (enqueue(first); !queue.empty(); queue.pop()) {
      const int rank = queue.front();
      std::vector<std::int64_t> gaps;
      for (const auto& [collective, end] : ends[rank]) {
        if (collective->agreed_end) gaps.push_back(*collective->agreed_end - end);
      }
      std::ranges::sort(gaps);
      if (!gaps.empty()) offsets[rank] = gaps[gaps.size() / 2];
      for (const auto& [collective, end] : ends[rank]) {
        if (collective->agreed_end) continue;
        collective->agreed_end = end + offsets[rank];
        std::ranges::for_each(collective->ranks, enqueue);
      }
    }
  }
  return offsets;
}

/// Events on one track may not overlap, so calls in flight together each get a track.
class Tracks {
 public:
  /// Finds a free track for a call. Returns the track's number, and whether the track is new.
  std::pair<int, bool> place(const std::string& group, std::int64_t start, std::int64_t end) {
    auto& tracks = by_group_[group];
    const bool is_new = tracks.empty() || tracks.begin()->first > start;
    const int number = is_new ? count_++ : tracks.extract(tracks.begin()).mapped();
    tracks.emplace(end, number);
    return {number, is_new};
  }

 private:
  // The numbers of each group's tracks, by the time from which they are free.
  std::map<std::string, std::multimap<std::int64_t, int>> by_group_;
  int count_ = 0;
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

  // The output is streamed, since a large job's events do not fit in memory twice.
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
