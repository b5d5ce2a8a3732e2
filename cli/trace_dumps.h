#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// An entry of a flight recorder's dump.
struct DumpedCall {
  int rank = 0;
  std::int64_t id = 0;
  std::string group, operation, signature, state;
  std::int64_t sequence = 0;
  std::optional<int> peer;
  int tag = 0;
  std::optional<double> duration_ms;
  std::optional<std::int64_t> start_us, end_us;  ///< unset if the dump has no times
};

/// Everything that the dumps hold about one rank.
struct RankDump {
  std::map<std::int64_t, DumpedCall> calls;  ///< by id
  std::map<std::string, Ranks> groups;       ///< the members of each group, where they are known
};
/// The dumps of a job, by rank.
using Dumps = std::map<int, RankDump>;

/// Reads and merges dumps. Each path is either a dump, or a folder whose .json files are all dumps.
/// A rank may have several, such as one for each group. If a dump does not list a group's members,
/// they are taken from `plan`. Throws ArgumentError if a file is not a dump, or if no dump has a
/// call.
Dumps read_dumps(const std::vector<std::string>& paths, const std::optional<Plan>& plan);

}  // namespace rankmesh::cli
