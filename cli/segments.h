#pragma once

#include <optional>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// Slurm cuts a job into segments of equally many nodes, and keeps each inside one block.
struct Segment {
  int nodes;
  /// If a segment is less than the spec's domain: what the job can count on instead.
  std::optional<int> ranks_per_domain;
};

/// The largest that fits a domain, divides the job, and lets every `within` hold. Nothing, if the
/// spec has no domains of several nodes. Throws SpecError if there is none.
std::optional<Segment> choose_segment(const Plan& plan);

}  // namespace rankmesh::cli
