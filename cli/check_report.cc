#include "rankmesh/cli/check_report.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "rankmesh/cli/table.h"
#include "rankmesh/topology/placement/crossing.h"

namespace rankmesh::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string describe_fault(const std::optional<std::string>& fault) {
  return fault ? "FAILED: " + *fault : "ok";
}

Json to_json(const Speed& speed) {
  return {{"latency_us", speed.latency_us}, {"bandwidth_gbps", speed.bandwidth_gbps}};
}

std::string name_of(LinkScope scope, const Placement& placement) {
  if (scope == LinkScope::kInNode) return "within the node";
  if (scope == LinkScope::kInDomain) return "to the other nodes of its domain";
  return placement.has_own_domains() ? "to other domains" : "to other nodes";
}

std::string describe_slow_ranks(const Plan& plan, const SlowRanks& slow) {
  const Placement& placement = plan.placement();
  const std::string node = detail::describe_part(placement, Boundary::kNode, slow.node);
  const std::string who =
      slow.is_whole_node ? fmt::format("{}, with ranks {}", node, Ranks(slow.ranks).to_string())
                         : fmt::format("{} on {}", plan.describe(GlobalRank(slow.ranks[0])), node);
  return fmt::format("{}: {:.3f} GB/s {}, where {:.3f} GB/s is usual", who, slow.bandwidth_gbps,
                     name_of(slow.scope, placement), slow.usual_gbps);
}

Json to_json(const Placement& placement, const SlowRanks& slow) {
  return {{"host", placement.nodes.value().name(slow.node)},
          {"node", slow.node},
          {"whole_node", slow.is_whole_node},
          {"ranks", slow.ranks},
          {"link", name_of(slow.scope, placement)},
          {"bandwidth_gbps", slow.bandwidth_gbps},
          {"usual_gbps", slow.usual_gbps}};
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

bool CheckReport::passed() const {
  return std::ranges::none_of(
      kinds, [](const KindReport& kind) { return kind.fault || kind.shadow_fault; });
}

void print_report(const Plan& plan, const CheckReport& report) {
  std::vector<Row> rows = {{"group", "size", "count", "backend", "latency", "bandwidth",
                            "slowest group", "result", "shadow"}};
  int groups = 0;
  for (const KindReport& kind : report.kinds) {
    groups += kind.summary.count;
    Row& row = rows.emplace_back(describe_kind(kind.name, kind.summary));
    row.push_back(kind.backends.empty() ? "-" : fmt::format("{}", fmt::join(kind.backends, ", ")));
    if (const auto& timing = kind.timing) {
      row.insert(row.end(), {fmt::format("{:.0f} us", timing->median.latency_us),
                             fmt::format("{:.3f} GB/s", timing->median.bandwidth_gbps),
                             fmt::format("{:.3f} GB/s {}", timing->slowest.bandwidth_gbps,
                                         timing->slowest_group.to_string())});
    } else {
      row.insert(row.end(), 3, "-");
    }
    row.insert(row.end(), {describe_fault(kind.fault), describe_fault(kind.shadow_fault)});
  }
  fmt::print("{}ranks by {}\n\n", describe_job(plan), report.launcher);
  print_table(rows);
  if (!report.slow.empty()) fmt::print("\n");
  for (const SlowRanks& slow : report.slow)
    fmt::print("slow: {}\n", describe_slow_ranks(plan, slow));
  fmt::print("\n{}: {} groups and their shadows{}\n", report.passed() ? "verified" : "FAILED",
             groups, report.seconds ? fmt::format(" in {:.1f} s", *report.seconds) : "");
}

void print_report_json(const Plan& plan, const CheckReport& report) {
  Json kinds = Json::object();
  for (const KindReport& kind : report.kinds) {
    Json& entry = kinds[kind.name] = {{"size", kind.summary.largest},
                                      {"count", kind.summary.count},
                                      {"backends", kind.backends},
                                      {"passed", !kind.fault && !kind.shadow_fault}};
    if (kind.fault) entry["fault"] = *kind.fault;
    if (kind.shadow_fault) entry["shadow_fault"] = *kind.shadow_fault;
    if (!kind.timing) continue;
    entry.update(to_json(kind.timing->median));
    entry["slowest"] = to_json(kind.timing->slowest);
    entry["slowest"]["ranks"] = kind.timing->slowest_group.to_vector();
  }
  Json slow = Json::array();
  for (const SlowRanks& each : report.slow) slow.push_back(to_json(plan.placement(), each));
  print_json({{"passed", report.passed()},
              {"world_size", plan.world_size()},
              {"nodes", plan.placement().nodes.value().count()},
              {"domains", plan.placement().domains.value().count()},
              {"launcher", report.launcher},
              {"backend", report.backend ? Json(*report.backend) : Json()},
              {"bytes", report.bytes},
              {"seconds", report.seconds ? Json(*report.seconds) : Json()},
              {"slow", slow},
              {"groups", kinds}});
}

void print_failure_json(const std::string& error) {
  print_json({{"passed", false}, {"error", error}});
}

}  // namespace rankmesh::cli
