#include "rankmesh/cli/trace_dumps.h"

#include <fstream>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace rankmesh::cli {
namespace {

using nlohmann::json;

template <typename T>
std::optional<T> optional_in(const json& entry, const char* key) {
  return entry.contains(key) ? std::optional(entry[key].get<T>()) : std::nullopt;
}

int checked_rank(const json& value) {
  const auto rank = value.get<std::int64_t>();
  if (rank < 0 || rank >= kMaxWorldSize) throw ArgumentError("there is no rank " + value.dump());
  return static_cast<int>(rank);
}

void add_dump(const json& dump, Dumps& dumps) {
  if (dump.at("version") != detail::kTraceVersion)
    throw ArgumentError("its version is " + dump["version"].dump() + "; upgrade rankmesh");
  for (const json& entry : dump.at("entries")) {
    RankDump& own = dumps[checked_rank(entry.at("rank"))];
    const DumpedCall call{
        .id = entry.at("id"),
        .group = entry.at("group"),
        .operation = entry.at("operation"),
        .signature = entry.at("signature"),
        .state = entry.at("state"),
        .sequence = entry.at("sequence"),
        .peer = entry.contains("peer") ? std::optional(checked_rank(entry["peer"])) : std::nullopt,
        .tag = entry.value("tag", 0),
        .duration_ms = optional_in<double>(entry, "duration_ms"),
        .start_us = optional_in<std::int64_t>(entry, "start_us"),
        .end_us = optional_in<std::int64_t>(entry, "end_us")};
    if (!own.calls.contains(call.id) || call.state != "started") own.calls[call.id] = call;
    if (own.groups.contains(call.group) || !dump.contains("groups")) continue;
    std::vector<int> members;
    for (const json& member : dump["groups"].at(call.group))
      members.push_back(checked_rank(member));
    if (members.empty()) throw ArgumentError("a group has no members");
    own.groups[call.group] = Ranks(members);
  }
}

void read_dump(const std::filesystem::path& file, Dumps& dumps) try {
  constexpr int kDeepest = 8;
  if (std::filesystem::file_size(file) > kMaxDumpBytes)
    throw ArgumentError("it is larger than the limit of 64 MiB");
  const auto shallow = [](int depth, json::parse_event_t /*event*/, json& /*value*/) {
    return depth <= kDeepest ? true : throw ArgumentError("it nests deeper than a dump does");
  };
  add_dump(json::parse(std::ifstream(file), shallow), dumps);
} catch (const std::exception& error) {
  throw ArgumentError(
      fmt::format("{} is no dump of a flight recorder: {}", file.string(), error.what()));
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
  for (const std::filesystem::path path : paths) {
    if (!std::filesystem::is_directory(path)) {
      read_dump(path, dumps);
      continue;
    }
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      if (entry.path().extension() == ".json") read_dump(entry, dumps);
    }
  }
  if (dumps.empty()) throw ArgumentError("found no dump that has a call in it");
  for (auto& [rank, dump] : dumps) {
    if (plan) add_planned_groups(*plan, rank, dump);
  }
  return dumps;
}

}  // namespace rankmesh::cli
