#pragma once

#include <string>
#include <vector>

#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// A condition that a layout must meet for its framework to run it.
struct Rule {
  const char* name;
  bool (*is_broken)(const Workload&, const Layout&);
  /// Says how a layout breaks the rule, with the numbers.
  std::string (*explain)(const Workload&, const Layout&);
  bool concerns_batch = false;  ///< whether it depends on the sequence length or the global batch
};

/// Returns the rules of a framework. With `uneven_stages`, Megatron's first and last stages may
/// have a few layers less than the others.
std::vector<Rule> rules_of(const Framework& framework, bool uneven_stages);

/// Returns torchtitan's `pipeline_parallel_layers_per_stage` for a layout.
int layers_per_torchtitan_stage(const Model& model, const Layout& layout);

}  // namespace rankmesh::advisor
