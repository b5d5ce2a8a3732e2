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
  std::optional<std::int64_t> start_us, end_us;  ///< unset if the dump has no times
};

struct DumpFile {
  std::vector<DumpedCall> calls;
  std::map<std::string, Ranks> groups;  ///< empty if the dump does not list members
};

/// A cache of lists of members, keyed by their JSON text. Every member of a group dumps the same
/// list, so the cache lets all those dumps share one copy, which is parsed once.
using MemberLists = std::unordered_map<std::string, Ranks>;

/// Parses one dump, in time proportional to its size. Throws ArgumentError if the file cannot be
/// read, is larger than kMaxDumpBytes, or is not a dump.
DumpFile parse_dump(const std::filesystem::path& file, MemberLists& known);

}  // namespace rankmesh::cli
