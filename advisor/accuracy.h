#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/advisor/run.h"

namespace rankmesh::advisor {

/// These return predicted / measured - 1, if the run succeeded and has that measurement. Memory is
/// compared on the stage where it was measured.
std::optional<double> memory_error(const Outcome& outcome, const Estimate& estimate);
std::optional<double> step_error(const Outcome& outcome, const Estimate& estimate);

/// Compares predictions with what was measured, for each source of runs.
class Accuracy {
 public:
  void add(const Run& run, const Estimate& estimate);

  /// Returns a few lines for each source that has outcomes. Runs that lack sizes are counted apart.
  [[nodiscard]] std::string report() const;

 private:
  struct Sample {
    Estimate estimate;
    Outcome outcome;
  };
  /// The runs of each job, which differ only in their layouts.
  using Jobs = std::map<std::string, std::vector<Sample>>;

  static std::string describe_errors(const Jobs& jobs);
  static std::string describe_fits(const Jobs& jobs);
  static std::string describe_first_choices(const Jobs& jobs);

  std::map<std::string, Jobs> sources_;
};

}  // namespace rankmesh::advisor
