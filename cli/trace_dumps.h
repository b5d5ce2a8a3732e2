#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

inline constexpr std::uintmax_t kMaxDumpBytes = 64 << 20;

/// An entry of a flight recorder's dump.
struct DumpedCall {
  std::int64_t id = 0;
  std::string group, operation, signature, state;
  std::int64_t sequence = 0;
  std::optional<int> peer;
  int tag = 0;
  std::optional<double> duration_ms;
  std::optional<std::int64_t> start_us, end_us;  ///< the first release's dumps have neither
};

struct RankDump {
  std::map<std::int64_t, DumpedCall> calls;  ///< by id
  std::map<std::string, Ranks> groups;       ///< those whose members are known
};
using Dumps = std::map<int, RankDump>;

/// Each path is a dump, or a folder whose .json files are. A rank may have several, such as one for
/// each group. `plan` gives the members that a dump does not. Throws ArgumentError.
Dumps read_dumps(const std::vector<std::string>& paths, const std::optional<Plan>& plan);

}  // namespace rankmesh::cli
