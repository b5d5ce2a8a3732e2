#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/advisor/search.h"
#include "rankmesh/advisor/settings.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::advisor {

/// What the advisor has to say about an existing spec.
struct PlanReview {
  /// Says where the mesh does not divide the model or the batch, and if it does not fit.
  std::vector<std::string> warnings;
  Request request;
  /// The fastest way to run the mesh that fits, or else the smallest. It is absent if the options
  /// do not describe a job, or if the framework refuses the mesh.
  std::optional<Estimate> estimate;
};

/// `options` are those of read_request(), without the sizes that the plan gives. If they have none
/// of `gpu`, `seq_length` and `global_batch`, the mesh is compared with the model alone. The
/// sharding is the framework's usual one unless it is given. Throws SpecError for a mesh that is
/// neither Megatron's nor torchtitan's.
PlanReview review_plan(const Plan& plan, const Settings& options, const Model& model);

}  // namespace rankmesh::advisor
