#include "rankmesh/cli/plan_command.h"

#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/cli/table.h"

namespace rankmesh::cli {
namespace {

std::string members_or_reason(const Plan& plan, const std::string& name, const Ranks& members) {
  if (members.empty()) return "unset: " + plan.why_unset(name);
  return plan.owner_of(name) == name ? members.to_string()
                                     : "the " + plan.owner_of(name) + " group itself";
}

void print_kinds(const Plan& plan) {
  std::vector<Row> rows = {{"group", "size", "count", "first group"}};
  for (const std::string& name : plan.group_names()) {
    const GroupSummary summary = plan.summary(name);
    rows.push_back(describe_kind(name, summary));
    rows.back().push_back(members_or_reason(plan, name, summary.first));
  }
  fmt::print("{}\n", describe_layout(plan));
  print_table(rows);
}

void print_rank(const Plan& plan, GlobalRank rank) {
  const Mesh& mesh = plan.mesh();
  const Coordinates at = mesh.coordinates(rank);
  const ExpertCoordinates expert = mesh.expert_coordinates(rank);
  fmt::print("{}\nrank {}: tp {}, cp {}, dp {}, pp {}; etp {}, ep {}, edp {}\n",
             describe_layout(plan), rank.value(), at.tp, at.cp, at.dp, at.pp, expert.etp, expert.ep,
             expert.edp);
  if (const auto& placement = plan.placement())
    fmt::print("node {}, local rank {}\n", placement->node_of(rank), placement->local_rank(rank));
  if (mesh.sizes().pp > 1) {
    fmt::print(
        "previous stage: {}; next stage: {}\n",
        mesh.is_first_stage(rank) ? "none" : fmt::format("rank {}", mesh.prev_stage(rank).value()),
        mesh.is_last_stage(rank) ? "none" : fmt::format("rank {}", mesh.next_stage(rank).value()));
  }
  std::vector<Row> rows = {{"group", "size", "rank in it", "members"}};
  for (const std::string& name : plan.group_names()) {
    const Ranks members = plan.group_of(name, rank).value_or(Ranks());
    const auto index = members.index_of(rank);
    rows.push_back({name, index ? std::to_string(members.size()) : "-",
                    index ? std::to_string(*index) : "-", members_or_reason(plan, name, members)});
  }
  fmt::print("\n");
  print_table(rows);
}

}  // namespace

void print_plan(const Plan& plan, std::optional<GlobalRank> rank) {
  rank ? print_rank(plan, *rank) : print_kinds(plan);
}

// Written as it goes, since a large world's lists do not fit in memory. Names need no escaping.
void print_plan_json(const Plan& plan, std::optional<GlobalRank> rank) {
  if (rank) std::ignore = plan.mesh().coordinates(*rank);
  fmt::print(R"({{"world_size": {}, "groups": {{)", plan.world_size());
  const char* before_name = "";
  for (const std::string& name : plan.group_names()) {
    fmt::print("{}\n  \"{}\": [", std::exchange(before_name, ","), name);
    const char* before_list = "";
    const auto print = [&](const Ranks& members) {
      fmt::print("{}{}", std::exchange(before_list, ", "), members.to_vector());
    };
    if (!rank) {
      plan.for_each_group(name, print);
    } else if (const auto members = plan.group_of(name, *rank)) {
      print(*members);
    }
    fmt::print("]");
  }
  fmt::print("\n}}}}\n");
}

}  // namespace rankmesh::cli
