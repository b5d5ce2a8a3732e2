#pragma once

#include <functional>
#include <string>

#include "rankmesh/cli/advisor_options.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// What `plan --model` adds to the output of `plan`.
struct ModelFigures {
  std::string json = "null";
  std::function<void()> print;
};

/// Compares the plan with the model, and prints the warnings to standard error.
ModelFigures review_with_model(const Plan& plan, const AdvisorOptions& options);

}  // namespace rankmesh::cli
