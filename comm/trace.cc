#include "rankmesh/comm/trace.h"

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
    if (!groups.contains(entry.group)) groups[entry.group] = entry.members.to_vector();
    entries.push_back(std::move(item));
  }
  return Json{{"version", detail::kTraceVersion},
              {"entries", std::move(entries)},
              {"groups", std::move(groups)}}
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rankmesh
