#pragma once

#include <map>
#include <string>

#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// Implements Plan::settings. `runtime.interface` is left out, since hosts may differ in it.
std::map<std::string, std::string> settings_of(const Plan& plan);

}  // namespace rankmesh::detail
