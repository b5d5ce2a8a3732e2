#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {

struct CheckOptions {
  bool json = false;
  std::optional<std::int64_t> bytes;  ///< the size of the all-reduce that measures bandwidth
  bool timed = true;
  std::string launcher;  ///< what started the ranks, for the report
};

/// Implements `rankmesh check`, and must be called on every rank of a launched job. It builds the
/// collection, and then verifies and times each group. Rank 0 prints the progress and the report.
/// Returns whether every group gave correct results.
bool check_job(const Spec& spec, const CheckOptions& options);

}  // namespace rankmesh::cli
