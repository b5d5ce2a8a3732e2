#include "rankmesh/groups/status/stragglers.h"

#include <algorithm>
#include <numeric>

namespace rankmesh::detail {
namespace {

// The time that the marks cover is cut into blocks. A straggler must cost its peers kLeastShare of
// the time in every block (or in all but one of kMostBlocks), and typically kLeastMicroseconds at a
// time. That rules out a single pause, and the noise of a busy host.
constexpr std::size_t kFewestIntervals = 5;
constexpr std::size_t kMostBlocks = 8;
constexpr double kLeastShare = 0.05;
constexpr double kLeastMicroseconds = 2000;

struct Member {
  int rank;
  std::vector<Mark> marks;
};

/// Keeps the marks that all members have.
void keep_common_marks(std::vector<Member>& members) {
  std::map<std::int64_t, std::size_t> holders;
  for (const Member& member : members) {
    for (const Mark& mark : member.marks) ++holders[mark.sequence];
  }
  for (Member& member : members) {
    std::erase_if(member.marks,
                  [&](const Mark& mark) { return holders[mark.sequence] < members.size(); });
  }
}

/// Returns, for each member, how much less than its peers it waited between two marks. That is
/// measured both in this group and over all groups, and the smaller figure counts.
std::vector<double> lateness_between(const std::vector<Member>& members, std::size_t from,
                                     std::size_t to) {
  const auto shortfalls = [&](std::int64_t Mark::* total) {
    std::vector<double> waits;
    waits.reserve(members.size());
    for (const Member& each : members)
      waits.push_back(static_cast<double>(each.marks[to].*total - each.marks[from].*total));
    // Compare with the wait at the 75th percentile. That is not an outlier, as the longest might
    // be, and it is a punctual member's as long as a quarter of the members are punctual.
    std::vector<double> sorted = waits;
    const auto punctual = sorted.begin() + (std::ssize(sorted) * 3 / 4);
    std::ranges::nth_element(sorted, punctual);
    for (double& wait : waits) wait = *punctual - wait;
    return waits;
  };
  std::vector<double> lateness = shortfalls(&Mark::waited_here);
  std::ranges::transform(lateness, shortfalls(&Mark::waited), lateness.begin(), std::ranges::min);
  return lateness;
}

/// Returns the weighted median: half of the lost time came from delays of at least this length.
double typical(std::vector<double> delays) {
  std::erase_if(delays, [](double delay) { return delay <= 0; });
  std::ranges::sort(delays);
  double rest = std::reduce(delays.begin(), delays.end()) / 2;
  const auto middle =
      std::ranges::find_if(delays, [&](double each) { return (rest -= each) <= 0; });
  return middle == delays.end() ? 0 : *middle;
}

std::vector<JobReport::Straggler> stragglers_among(std::vector<Member> members,
                                                   const std::string& group) {
  keep_common_marks(members);
  if (members.size() < 2 || members[0].marks.size() <= kFewestIntervals) return {};
  const std::size_t intervals = members[0].marks.size() - 1;
  const auto length = [&](std::size_t from, std::size_t to) {
    return std::max(1.0,
                    static_cast<double>(members[0].marks[to].time - members[0].marks[from].time));
  };

  const std::size_t blocks = std::min(kMostBlocks, intervals);
  std::vector<std::size_t> late_blocks(members.size());
  for (std::size_t block = 0; block < blocks; ++block) {
    const std::size_t from = block * intervals / blocks;
    const std::size_t to = (block + 1) * intervals / blocks;
    const std::vector<double> lateness = lateness_between(members, from, to);
    for (std::size_t i = 0; i < members.size(); ++i)
      late_blocks[i] += lateness[i] >= kLeastShare * length(from, to) ? 1 : 0;
  }

  std::map<std::size_t, std::vector<double>> delays;  // Only for the suspected members.
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (late_blocks[i] >= blocks - (blocks / kMostBlocks)) delays[i] = {};
  }
  for (std::size_t from = 0; from < intervals && !delays.empty(); ++from) {
    const std::vector<double> lateness = lateness_between(members, from, from + 1);
    for (auto& [i, own] : delays) own.push_back(lateness[i]);
  }
  std::vector<JobReport::Straggler> found;
  const std::vector<double> in_all = lateness_between(members, 0, intervals);
  for (const auto& [i, own] : delays) {
    const double share = in_all[i] / length(0, intervals);
    if (const double delay = typical(own); delay >= kLeastMicroseconds && share >= kLeastShare)
      found.push_back({members[i].rank, delay / 1000, share, group});
  }
  return found;
}

}  // namespace

std::vector<JobReport::Straggler> find_stragglers(const RankReports& reports,
                                                  const RoleOf& role_of) {
  std::map<std::array<std::string, 3>, std::vector<Member>> peers;
  for (const auto& [rank, report] : reports) {
    const std::string role = role_of(rank);
    for (const auto& [name, group] : report.groups) {
      if (!group.marks.empty()) peers[{name, group.instance, role}].push_back({rank, group.marks});
    }
  }
  std::map<int, JobReport::Straggler> worst;
  for (auto& [key, members] : peers) {
    for (const JobReport::Straggler& each : stragglers_among(std::move(members), key[0])) {
      if (each.late_ms > worst[each.rank].late_ms) worst[each.rank] = each;
    }
  }
  std::vector<JobReport::Straggler> stragglers;
  stragglers.reserve(worst.size());
  for (const auto& [rank, straggler] : worst) stragglers.push_back(straggler);
  std::ranges::stable_sort(stragglers, std::greater(), &JobReport::Straggler::late_ms);
  return stragglers;
}

}  // namespace rankmesh::detail
