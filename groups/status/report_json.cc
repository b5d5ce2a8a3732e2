#include <array>

#include <nlohmann/json.hpp>

#include "rankmesh/groups/status/report.h"

namespace rankmesh {
namespace {

using Json = nlohmann::ordered_json;
using Seconds = std::chrono::duration<double>;

constexpr int kReportVersion = 1;
// In the order of the enumerators.
constexpr std::array<std::string_view, 6> kStateNames = {"working", "waiting", "closed",
                                                         "stopped", "dead",    "unreachable"};

template <typename Enum>
Enum enumerator(const auto& names, const Json& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) throw detail::MalformedMessage("it has the word " + name.dump());
  return static_cast<Enum>(found - names.begin());
}

Json json_of(const Verdict& verdict) {
  return {{"cause", detail::name_of(verdict.cause)},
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

Json json_of(const JobReport::Rank& rank) {
  Json groups = Json::object();
  for (const auto& [name, stats] : rank.groups) {
    groups[name] = {{"calls", stats.calls},
                    {"bytes", stats.bytes},
                    {"waiting_s", Seconds(stats.waiting).count()}};
  }
  return {
      {"rank", rank.rank},         {"state", kStateNames.at(static_cast<std::size_t>(rank.state))},
      {"host", rank.host},         {"call", rank.call},
      {"waited_s", rank.waited_s}, {"line", rank.line},
      {"stack", rank.stack},       {"groups", std::move(groups)}};
}

JobReport::Rank rank_from(const Json& json) {
  JobReport::Rank rank{.rank = json.at("rank"),
                       .state = enumerator<JobReport::Rank::State>(kStateNames, json.at("state")),
                       .host = json.at("host"),
                       .call = json.at("call"),
                       .waited_s = json.at("waited_s"),
                       .line = json.at("line"),
                       .stack = json.at("stack")};
  for (const auto& [name, stats] : json.at("groups").items()) {
    const Seconds waiting(stats.at("waiting_s").get<double>());
    rank.groups[name] = {stats.at("calls"), stats.at("bytes"),
                         std::chrono::round<std::chrono::nanoseconds>(waiting)};
  }
  return rank;
}

}  // namespace

std::string detail::name_of(Verdict::Cause cause) {
  return std::string(detail::kCauseNames.at(static_cast<std::size_t>(cause)));
}

std::string to_json(const JobReport& report) {
  Json json = {{"version", kReportVersion},
               {"verdict", report.verdict ? json_of(*report.verdict) : Json()},
               {"stragglers", Json::array()},
               {"stragglers_host", report.stragglers_host},
               {"summary", to_text(report, /*with_stacks=*/false)},
               {"ranks", Json::array()}};
  for (const auto& [rank, late_ms, share, group] : report.stragglers) {
    json["stragglers"].push_back(
        {{"rank", rank}, {"late_ms", late_ms}, {"share", share}, {"group", group}});
  }
  for (const JobReport::Rank& rank : report.ranks) json["ranks"].push_back(json_of(rank));
  for (const auto& [name, groups] : report.mesh)
    json["mesh"].push_back({{"name", name}, {"groups", groups}});
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

JobReport detail::report_from_json(const std::string& text) try {
  const Json json = Json::parse(text);
  JobReport report{.stragglers_host = json.at("stragglers_host")};
  if (!json.at("verdict").is_null()) report.verdict = verdict_from(json.at("verdict"));
  for (const Json& each : json.at("stragglers")) {
    report.stragglers.push_back(
        {each.at("rank"), each.at("late_ms"), each.at("share"), each.at("group")});
  }
  for (const Json& rank : json.at("ranks")) report.ranks.push_back(rank_from(rank));
  for (const Json& kind : json.value("mesh", Json::array()))
    report.mesh.emplace_back(kind.at("name"), kind.at("groups"));
  return report;
} catch (const Json::exception& error) {
  throw MalformedMessage(error.what());
}

}  // namespace rankmesh
