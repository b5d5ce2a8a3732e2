#include "rankmesh/groups/status/slow_stages.h"

#include <algorithm>
#include <limits>

namespace rankmesh::detail {
namespace {

using Pace = std::vector<PaceSample>;

/// A stretch of time, in the microseconds of PaceSample.
struct Period {
  double from;
  double to;

  [[nodiscard]] double length() const { return to - from; }
};

/// Returns by how much a total has grown in a period that lies within the samples.
double growth_in(const Pace& pace, std::int64_t PaceSample::* total, const Period& period) {
  const auto at = [&](double time) {
    const auto after = std::ranges::find_if(
        pace.begin() + 1, pace.end() - 1,
        [&](const auto& each) { return static_cast<double>(each.time) >= time; });
    const PaceSample& before = *(after - 1);
    const double part = (time - static_cast<double>(before.time)) /
                        std::max(1.0, static_cast<double>(after->time - before.time));
    return static_cast<double>(before.*total) +
           (part * static_cast<double>((*after).*total - before.*total));
  };
  return at(period.to) - at(period.from);
}

double upper_median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// The shares of a period in which a stage's least busy rank, and a typical other stage, work.
struct Load {
  double own = 0;
  double others = 0;

  /// Healthy stages differ too, since the first and the last also hold the embedding and the loss.
  [[nodiscard]] bool is_excessive() const {
    constexpr double kLeastRatio = 1.5;
    constexpr double kLeastExcess = 0.05;
    return own >= kLeastRatio * others && own - others >= kLeastExcess;
  }
};

using PacesOfStages = std::map<int, std::vector<const Pace*>>;

std::map<int, Load> loads_in(const PacesOfStages& stages, const Period& period) {
  std::map<int, Load> loads;
  std::map<int, double> typical_work;
  for (const auto& [stage, paces] : stages) {
    std::vector<double> work;
    work.reserve(paces.size());
    for (const Pace* pace : paces) {
      const double waited = growth_in(*pace, &PaceSample::waited, period);
      work.push_back(std::clamp(1 - (waited / period.length()), 0.0, 1.0));
    }
    loads[stage].own = std::ranges::min(work);
    typical_work[stage] = upper_median(work);
  }
  for (auto& [stage, load] : loads) {
    std::vector<double> others;
    for (const auto& [other, work] : typical_work) {
      if (other != stage) others.push_back(work);
    }
    load.others = upper_median(others);
  }
  return loads;
}

/// Returns whether data passed through every rank in the period. Otherwise a stage may have waited
/// only because the pipeline was filling or draining.
bool flows_in(const PacesOfStages& stages, const Period& period) {
  const auto is_within = [&](const PaceSample& each) {
    const auto time = static_cast<double>(each.time);
    return time >= period.from && time <= period.to;
  };
  return std::ranges::all_of(stages, [&](const auto& stage) {
    return std::ranges::all_of(
        stage.second, [&](const Pace* pace) { return std::ranges::any_of(*pace, is_within); });
  });
}

}  // namespace

std::vector<JobReport::SlowStage> find_slow_stages(const RankReports& reports,
                                                   const std::map<int, std::vector<int>>& stages) {
  // As for stragglers, the excess must show in all parts of the period but one, and must be more
  // than the noise of a busy host.
  constexpr int kParts = 8;
  constexpr double kLeastMicrosecondsPerTransfer = 1000;

  PacesOfStages paces;
  Period common{std::numeric_limits<double>::lowest(), 0};
  for (const auto& [stage, ranks] : stages) {
    for (const int rank : ranks) {
      if (!reports.contains(rank) || reports.at(rank).pace.size() < 2) continue;
      const Pace* pace = paces[stage].emplace_back(&reports.at(rank).pace);
      common = {std::max(common.from, static_cast<double>(pace->front().time)),
                std::min(common.to, static_cast<double>(pace->back().time))};
    }
  }
  if (paces.size() < 2 || common.length() <= 0) return {};

  std::map<int, int> slow_parts;
  for (int i = 0; i < kParts; ++i) {
    const Period part{common.from + (i * common.length() / kParts),
                      common.from + ((i + 1) * common.length() / kParts)};
    if (!flows_in(paces, part)) continue;
    for (const auto& [stage, load] : loads_in(paces, part))
      slow_parts[stage] += load.is_excessive() ? 1 : 0;
  }
  std::vector<JobReport::SlowStage> slow;
  for (const auto& [stage, load] : loads_in(paces, common)) {
    const double transfers = growth_in(*paces[stage].front(), &PaceSample::transfers, common);
    if (slow_parts[stage] >= kParts - 1 && load.is_excessive() &&
        (load.own - load.others) * common.length() >= kLeastMicrosecondsPerTransfer * transfers)
      slow.push_back({"", stage, stages.at(stage), load.own, load.others});
  }
  return slow;
}

}  // namespace rankmesh::detail
