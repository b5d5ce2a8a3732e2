#pragma once

#include <string>
#include <vector>

#include "rankmesh/advisor/search.h"

namespace rankmesh::advisor {

/// For a request to which no layout fits, returns single changes with which one would, such as "128
/// GPUs". Each has been checked by a search.
std::vector<std::string> find_remedies(const Request& request);

}  // namespace rankmesh::advisor
