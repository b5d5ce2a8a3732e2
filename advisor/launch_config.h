#pragma once

#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "rankmesh/advisor/workload.h"

/// Writes a layout in the forms in which it can be run.
namespace rankmesh::advisor {

/// Returns a spec whose groups are those that the framework builds for the layout.
nlohmann::ordered_json spec_of(const Workload& workload, const Layout& layout);

/// Returns the framework's arguments for the layout, the batch and the recipe that the estimates
/// assume, one word each. They leave out the model, the data and the optimizer's settings. nanotron
/// has no flags, so its words are `section.key=value`, for its config file.
std::vector<std::string> flags_of(const Workload& workload, const Layout& layout);

}  // namespace rankmesh::advisor
