#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {

struct CheckOptions {
  bool json = false;
  std::optional<std::int64_t> bytes;  ///< of the all-reduce that measures bandwidth
  bool timed = true;
  std::string launcher;  ///< where the ranks came from, for the report
};

/// On every rank of a launched job: builds the collection, then verifies and times each group. Rank
/// 0 prints the progress and the report. Returns whether all were right.
bool check_job(const Spec& spec, const CheckOptions& options);

}  // namespace rankmesh::cli
