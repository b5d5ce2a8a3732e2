#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/trace_dump_parser.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

struct RankDump {
  std::map<std::int64_t, DumpedCall> calls;  ///< by id
  std::map<std::string, Ranks> groups;       ///< those whose members are known
};
using Dumps = std::map<int, RankDump>;

/// Each path is a dump, or a folder whose .json files are. A rank may have several, such as one for
/// each group. `plan` gives the members that a dump does not. Throws ArgumentError.
Dumps read_dumps(const std::vector<std::string>& paths, const std::optional<Plan>& plan);

}  // namespace rankmesh::cli
