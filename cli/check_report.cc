#include "rankmesh/cli/check_report.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/cli/table.h"

namespace rankmesh::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string describe_fault(const std::optional<std::string>& fault) {
  return fault ? "FAILED: " + *fault : "ok";
}

Json to_json(const Speed& speed) {
  return {{"latency_us", speed.latency_us}, {"bandwidth_gbps", speed.bandwidth_gbps}};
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
  std::vector<Row> rows = {{"group", "size", "count", "latency", "bandwidth", "slowest group",
                            report.backend, "shadow"}};
  int groups = 0;
  for (const KindReport& kind : report.kinds) {
    groups += kind.summary.count;
    Row& row = rows.emplace_back(describe_kind(kind.name, kind.summary));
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
  fmt::print("{}ranks by {}\n\n", describe_layout(plan), report.launcher);
  print_table(rows);
  fmt::print("\n{}: {} groups and their shadows{}\n", report.passed() ? "verified" : "FAILED",
             groups, report.seconds ? fmt::format(" in {:.1f} s", *report.seconds) : "");
}

void print_report_json(const Plan& plan, const CheckReport& report) {
  Json kinds = Json::object();
  for (const KindReport& kind : report.kinds) {
    Json& entry = kinds[kind.name] = {{"size", kind.summary.largest},
                                      {"count", kind.summary.count},
                                      {"passed", !kind.fault && !kind.shadow_fault}};
    if (kind.fault) entry["fault"] = *kind.fault;
    if (kind.shadow_fault) entry["shadow_fault"] = *kind.shadow_fault;
    if (!kind.timing) continue;
    entry.update(to_json(kind.timing->median));
    entry["slowest"] = to_json(kind.timing->slowest);
    entry["slowest"]["ranks"] = kind.timing->slowest_group.to_vector();
  }
  print_json({{"passed", report.passed()},
              {"world_size", plan.world_size()},
              {"nodes", plan.placement().value().node_count()},
              {"launcher", report.launcher},
              {"backend", report.backend},
              {"bytes", report.bytes},
              {"seconds", report.seconds ? Json(*report.seconds) : Json()},
              {"groups", kinds}});
}

void print_failure_json(const std::string& error) {
  print_json({{"passed", false}, {"error", error}});
}

}  // namespace rankmesh::cli
