#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/cli/measure.h"
#include "rankmesh/cli/pairings.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// What the check found of the groups of one name.
struct KindReport {
  struct Timing {
    Speed median;  ///< among the groups, each of which is as slow as its slowest member
    Speed slowest;
    Ranks slowest_group;  ///< by bandwidth
  };

  std::string name;
  GroupSummary summary;
  std::set<std::string> backends;    ///< that carry them; none for groups of one
  std::optional<std::string> fault;  ///< such as "all_gather on rank 3"
  std::optional<std::string> shadow_fault;
  std::optional<Timing> timing;  ///< unset for groups of one
};

struct CheckReport {
  std::optional<std::string> backend;  ///< the world's
  std::string launcher;
  std::int64_t bytes = 0;
  std::optional<double> seconds;  ///< unset if nothing was timed
  std::vector<KindReport> kinds;
  std::vector<SlowRanks> slow;

  [[nodiscard]] bool passed() const;
};

void print_report(const Plan& plan, const CheckReport& report);
void print_report_json(const Plan& plan, const CheckReport& report);
/// For a check that could not finish.
void print_failure_json(const std::string& error);

}  // namespace rankmesh::cli
