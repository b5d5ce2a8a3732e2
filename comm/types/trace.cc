#include "rankmesh/comm/types/trace.h"

#include <array>

#include <nlohmann/json.hpp>

namespace rankmesh {
namespace {

using Json = nlohmann::ordered_json;

Json tensors_to_json(const std::vector<TraceEntry::Tensor>& tensors) {
  Json list = Json::array();
  for (const auto& [dtype, shape] : tensors)
    list.push_back({{"dtype", c10::getDtypeNames(dtype).first}, {"shape", shape}});
  return list;
}

std::int64_t microseconds_of(std::chrono::system_clock::time_point time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch()).count();
}

/// Every member dumps the list of its group's members, so listing them one by one would make the
/// size of a job's dumps quadratic. A long run of members that form a grid is written as one block
/// instead.
Json members_to_json(const Ranks& group) {
  constexpr std::int64_t kMostSpelledOut = 64;
  const std::vector<int> members = group.to_vector();
  Json list = Json::array();
  for (auto first = members.begin(); first != members.end();) {
    std::vector<std::int64_t> shape;
    std::vector<int> strides;
    std::int64_t size = 1;
    // Each new dimension repeats the block so far at a fixed stride, as often as the members do.
    for (const std::int64_t left = members.end() - first; size < left; size *= shape.back()) {
      const int stride = first[size] - first[0];
      std::int64_t end = size;
      while (end < left && first[end] - first[end - size] == stride) ++end;
      if (end / size == 1) break;
      shape.push_back(end / size);
      strides.push_back(stride);
    }
    if (size > kMostSpelledOut) {
      list.push_back({{"first", *first}, {"shape", shape}, {"strides", strides}});
      first += size;
    } else {
      list.push_back(*first++);
    }
  }
  return list;
}

}  // namespace

std::string to_json(const std::vector<TraceEntry>& trace) {
  constexpr std::array kStates = {"started", "completed", "failed"};
  Json entries = Json::array();
  Json groups = Json::object();
  for (const TraceEntry& entry : trace) {
    Json item = {{"id", entry.id},
                 {"rank", entry.rank.value()},
                 {"group", entry.group},
                 {"operation", entry.operation},
                 {"sequence", entry.sequence},
                 {"signature", entry.signature},
                 {"inputs", tensors_to_json(entry.inputs)},
                 {"outputs", tensors_to_json(entry.outputs)},
                 {"state", kStates.at(static_cast<std::size_t>(entry.state))}};
    if (entry.peer) item["peer"] = entry.peer->value();
    if (entry.duration)
      item["duration_ms"] = std::chrono::duration<double, std::milli>(*entry.duration).count();
    if (entry.tag > 0) item["tag"] = entry.tag;
    item["start_us"] = microseconds_of(entry.start);
    if (entry.end) item["end_us"] = microseconds_of(*entry.end);
    if (!groups.contains(entry.group)) groups[entry.group] = members_to_json(entry.members);
    entries.push_back(std::move(item));
  }
  return Json{{"version", detail::kTraceVersion},
              {"entries", std::move(entries)},
              {"groups", std::move(groups)}}
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rankmesh
