#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh::cli {

inline constexpr std::uintmax_t kMaxDumpBytes = 64 << 20;

/// An entry of a flight recorder's dump.
struct DumpedCall {
  int rank = 0;
  std::int64_t id = 0;
  std::string group, operation, signature, state;
  std::int64_t sequence = 0;
  std::optional<int> peer;
  int tag = 0;
  std::optional<double> duration_ms;
  std::optional<std::int64_t> start_us, end_us;  ///< the first release's dumps have neither
};

struct DumpFile {
  std::vector<DumpedCall> calls;
  std::map<std::string, Ranks> groups;  ///< empty in the first release's dumps
};

/// Lists of members, by their JSON text. Every member of a group dumps the same list, and this lets
/// all their dumps share one copy, which is parsed once.
using MemberLists = std::unordered_map<std::string, Ranks>;

/// Takes time in proportion to the file. Throws ArgumentError.
DumpFile parse_dump(const std::filesystem::path& file, MemberLists& known);

}  // namespace rankmesh::cli
