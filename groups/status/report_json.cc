#include <array>

#include <nlohmann/json.hpp>

#include "rankmesh/groups/status/report.h"

namespace rankmesh {
namespace {

using Json = nlohmann::ordered_json;
using Seconds = std::chrono::duration<double>;

constexpr int kReportVersion = 1;
// The names must be in the order of the enumerators.
constexpr std::array<std::string_view, 6> kStateNames = {"working", "waiting", "closed",
                                                         "stopped", "dead",    "unreachable"};

template <typename Enum>
Enum enumerator(const auto& names, const Json& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end())
    throw detail::MalformedMessage("the report has the unknown name " + name.dump());
  return static_cast<Enum>(found - names.begin());
}

Json json_of(const Verdict& verdict) {
  return {{"cause", detail::kCauseNames.at(static_cast<std::size_t>(verdict.cause))},
          {"culprits", std::vector<int>(verdict.culprits.begin(), verdict.culprits.end())},
          {"text", verdict.text},
          {"finding", verdict.finding}};
}

Verdict verdict_from(const Json& json) {
  const auto culprits = json.at("culprits").get<std::vector<int>>();
  return {enumerator<Verdict::Cause>(detail::kCauseNames, json.at("cause")),
          {culprits.begin(), culprits.end()},
          json.at("text"),
          json.at("finding")};
}

}  // namespace

// The JSON library finds the conversions below by argument-dependent lookup.

inline void to_json(Json& json, JobReport::Rank::State state) {
  json = kStateNames.at(static_cast<std::size_t>(state));
}

inline void from_json(const Json& json, JobReport::Rank::State& state) {
  state = enumerator<JobReport::Rank::State>(kStateNames, json);
}

inline void to_json(Json& json, const GroupStats& stats) {
  json = {{"calls", stats.calls},
          {"bytes", stats.bytes},
          {"waiting_s", Seconds(stats.waiting).count()}};
}

inline void from_json(const Json& json, GroupStats& stats) {
  const Seconds waiting(json.at("waiting_s").get<double>());
  stats = {json.at("calls"), json.at("bytes"),
           std::chrono::round<std::chrono::nanoseconds>(waiting)};
}

// The library has macros for such conversions, but in version 3.11 they do not support ordered
// JSON.

inline void to_json(Json& json, const JobReport::Rank::Served& call) {
  json = {{"group", call.group},
          {"function", call.function},
          {"line", call.line},
          {"stack", call.stack}};
}

inline void from_json(const Json& json, JobReport::Rank::Served& call) {
  call = {json.at("group"), json.at("function"), json.at("line"), json.at("stack")};
}

inline void to_json(Json& json, const JobReport::Rank& rank) {
  json = {{"rank", rank.rank},      {"state", rank.state},       {"host", rank.host},
          {"call", rank.call},      {"waited_s", rank.waited_s}, {"line", rank.line},
          {"stack", rank.stack},    {"groups", rank.groups},     {"idle_s", rank.idle_s},
          {"serving", rank.serving}};
}

inline void from_json(const Json& json, JobReport::Rank& rank) {
  rank = {json.at("rank"),     json.at("state"),  json.at("host"),  json.at("call"),
          json.at("waited_s"), json.at("line"),   json.at("stack"), json.at("groups"),
          json.at("idle_s"),   json.at("serving")};
}

inline void to_json(Json& json, const JobReport::Straggler& slow) {
  json = {
      {"rank", slow.rank}, {"late_ms", slow.late_ms}, {"share", slow.share}, {"group", slow.group}};
}

inline void from_json(const Json& json, JobReport::Straggler& slow) {
  slow = {json.at("rank"), json.at("late_ms"), json.at("share"), json.at("group")};
}

inline void to_json(Json& json, const JobReport::SlowStage& slow) {
  json = {{"mesh", slow.mesh},
          {"stage", slow.stage},
          {"ranks", slow.ranks},
          {"work_share", slow.work_share},
          {"others_work_share", slow.others_work_share}};
}

inline void from_json(const Json& json, JobReport::SlowStage& slow) {
  slow = {json.at("mesh"), json.at("stage"), json.at("ranks"), json.at("work_share"),
          json.at("others_work_share")};
}

inline void to_json(Json& json, const JobReport::Spare& spare) {
  json = {{"launcher_rank", spare.launcher_rank}, {"state", spare.state}, {"host", spare.host}};
}

inline void from_json(const Json& json, JobReport::Spare& spare) {
  spare = {json.at("launcher_rank"), json.at("state"), json.at("host")};
}

std::string to_json(const JobReport& report) {
  Json json = {{"version", kReportVersion},
               {"verdict", report.verdict ? json_of(*report.verdict) : Json()},
               {"stalled", report.stalled},
               {"idle_s", report.idle_s},
               {"foreign_default_group", report.foreign_default_group},
               {"other_collections", report.other_collections},
               {"generation", report.generation},
               {"spares", report.spares},
               {"slow_stages", report.slow_stages},
               {"stragglers", report.stragglers},
               {"stragglers_host", report.stragglers_host},
               {"summary", to_text(report, /*with_stacks=*/false)},
               {"ranks", report.ranks}};
  for (const auto& [name, groups] : report.mesh)
    json["mesh"].push_back({{"name", name}, {"groups", groups}});
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

JobReport detail::report_from_json(const std::string& text) try {
  const Json json = Json::parse(text);
  JobReport report{.stragglers = json.at("stragglers"),
                   .stragglers_host = json.at("stragglers_host"),
                   .ranks = json.at("ranks"),
                   .idle_s = json.at("idle_s"),
                   .stalled = json.at("stalled"),
                   .slow_stages = json.at("slow_stages"),
                   .generation = json.at("generation"),
                   .spares = json.at("spares"),
                   .foreign_default_group = json.at("foreign_default_group"),
                   .other_collections = json.at("other_collections")};
  if (!json.at("verdict").is_null()) report.verdict = verdict_from(json.at("verdict"));
  for (const Json& kind : json.value("mesh", Json::array()))
    report.mesh.emplace_back(kind.at("name"), kind.at("groups"));
  return report;
} catch (const Json::exception& error) {
  throw MalformedMessage(error.what());
}

}  // namespace rankmesh
