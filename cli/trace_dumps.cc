#include "rankmesh/cli/trace_dumps.h"

#include <filesystem>
#include <utility>

namespace rankmesh::cli {
namespace {

void add_dump(DumpFile file, Dumps& dumps) {
  for (DumpedCall& call : file.calls) {
    RankDump& own = dumps[call.rank];
    if (const auto members = file.groups.find(call.group); members != file.groups.end())
      own.groups.insert(*members);
    const auto [kept, is_new] = own.calls.try_emplace(call.id);
    if (is_new || call.state != "started") kept->second = std::move(call);
  }
}

void add_planned_groups(const Plan& plan, int rank, RankDump& dump) {
  for (const auto& [id, call] : dump.calls) {
    const std::string name = call.group.substr(0, call.group.rfind(".cpu"));
    if (dump.groups.contains(call.group) || !plan.has_group(name)) continue;
    if (const auto members = plan.group_of(name, GlobalRank(rank)))
      dump.groups[call.group] = *members;
  }
}

}  // namespace

Dumps read_dumps(const std::vector<std::string>& paths, const std::optional<Plan>& plan) {
  Dumps dumps;
  MemberLists known;
  for (const std::filesystem::path path : paths) {
    if (std::error_code left_to_the_parser;
        !std::filesystem::is_directory(path, left_to_the_parser)) {
      add_dump(parse_dump(path, known), dumps);
      continue;
    }
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      if (entry.path().extension() == ".json") add_dump(parse_dump(entry, known), dumps);
    }
  }
  if (dumps.empty()) throw ArgumentError("found no dump with any calls in it");
  for (auto& [rank, dump] : dumps) {
    if (plan) add_planned_groups(*plan, rank, dump);
  }
  return dumps;
}

}  // namespace rankmesh::cli
