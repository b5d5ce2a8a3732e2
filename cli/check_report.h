#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/cli/measure.h"
#include "rankmesh/cli/pairings.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// The result of checking one kind of group, that is, all the groups that share a name.
struct KindReport {
  struct Timing {
    Speed median;  ///< over the groups; each counts as its slowest member
    Speed slowest;
    Ranks slowest_group;  ///< the one with the lowest bandwidth
  };

  std::string name;
  GroupSummary summary;
  std::set<std::string> backends;    ///< those that the groups use; empty for groups of one
  std::optional<std::string> fault;  ///< such as "all_gather on rank 3"
  std::optional<std::string> shadow_fault;
  std::optional<Timing> timing;  ///< unset for groups of one
};

/// The result of a whole `rankmesh check`.
struct CheckReport {
  std::optional<std::string> backend;  ///< the backend of the world group
  std::string launcher;
  std::int64_t bytes = 0;
  std::optional<double> seconds;  ///< unset if nothing was timed
  std::vector<KindReport> kinds;
  std::vector<SlowRanks> slow;

  /// Returns whether every group and every shadow (a group's companion on the CPU) gave correct
  /// results. Slow ranks do not fail a check.
  [[nodiscard]] bool passed() const;
};

/// These print the report on standard output, as a table or as one line of JSON.
void print_report(const Plan& plan, const CheckReport& report);
void print_report_json(const Plan& plan, const CheckReport& report);
/// Prints the JSON report for a check that could not finish.
void print_failure_json(const std::string& error);

}  // namespace rankmesh::cli
