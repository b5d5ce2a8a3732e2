#include "rankmesh/cli/plan_command.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/cli/table.h"
#include "rankmesh/topology/mesh/grids.h"

namespace rankmesh::cli {
namespace {

std::string members_or_reason(const Plan& plan, const std::string& name, const Ranks& members) {
  if (members.empty()) return "unset: " + plan.why_unset(name);
  return plan.owner_of(name) == name ? members.to_string()
                                     : "the " + plan.owner_of(name) + " group itself";
}

int parts_under(const Ranks& members, const Partition& partition) {
  std::vector<int> parts;
  for (const GlobalRank member : members) {
    const int part = partition.of(member);
    if (parts.empty() || parts.back() != part) parts.push_back(part);
  }
  std::ranges::sort(parts);
  return static_cast<int>(std::ranges::unique(parts).begin() - parts.begin());
}

/// Says how many nodes or domains a group of this kind spans. In a very large world, only the first
/// group is examined.
std::string describe_span(const Plan& plan, const std::string& name, const Ranks& first,
                          const Partition& partition) {
  constexpr int kLargestVisited = 1 << 17;
  if (first.empty()) return "-";
  int least = parts_under(first, partition);
  int most = least;
  if (plan.world_size() > kLargestVisited) return std::to_string(most);
  plan.for_each_group(name, [&](const Ranks& members) {
    const int parts = parts_under(members, partition);
    least = std::min(least, parts);
    most = std::max(most, parts);
  });
  return describe_range(least, most);
}

bool has_communicator(const Plan& plan, const std::string& name, int size) {
  return size > 1 && plan.owner_of(name) == name;
}

void print_communicators(const Plan& plan, GlobalRank rank) {
  const auto count = std::ranges::count_if(plan.group_names(), [&](const std::string& name) {
    return has_communicator(plan, name, plan.group_of(name, rank).value_or(Ranks()).size());
  });
  fmt::print(
      "\ncommunicators: rank {} would hold {} if it used every group, and as many for the "
      "shadows\n",
      rank.value(), count);
}

void print_kinds(const Plan& plan) {
  std::vector<Row> rows = {{"group", "size", "count"}};
  for (const Boundary boundary : kBoundaries) {
    if (plan.placement().parts(boundary)) rows[0].push_back(fmt::format("{}s", name_of(boundary)));
  }
  rows[0].insert(rows[0].end(), {"communicator", "first group"});
  for (const std::string& name : plan.group_names()) {
    const GroupSummary summary = plan.summary(name);
    Row& row = rows.emplace_back(describe_kind(name, summary));
    for (const Boundary boundary : kBoundaries) {
      if (const auto& parts = plan.placement().parts(boundary))
        row.push_back(describe_span(plan, name, summary.first, *parts));
    }
    row.emplace_back(has_communicator(plan, name, summary.largest) ? "on first use" : "-");
    row.push_back(members_or_reason(plan, name, summary.first));
  }
  fmt::print("{}\n", describe_job(plan));
  print_table(rows);
}

void print_place(const Mesh& mesh, GlobalRank rank) {
  const auto listed = [&](const std::vector<Mesh::Axis>& axes) {
    std::vector<std::string> coordinates;
    for (const std::string& axis : mesh.grids().axis_names()) {
      if (std::ranges::count(axes, axis, &Mesh::Axis::name) > 0)
        coordinates.push_back(fmt::format("{} {}", axis, mesh.coordinate(axis, rank)));
    }
    return fmt::to_string(fmt::join(coordinates, ", "));
  };
  const std::string others = listed(mesh.other_axes());
  fmt::print("rank {}{}: {}{}{}\n", rank.value(), mesh.name().empty() ? "" : " in " + mesh.name(),
             listed(mesh.axes()), others.empty() ? "" : "; ", others);
  if (!mesh.has_stages() || mesh.next_stage(rank) == rank) return;
  fmt::print(
      "previous stage: {}; next stage: {}\n",
      mesh.is_first_stage(rank) ? "none" : fmt::format("rank {}", mesh.prev_stage(rank).value()),
      mesh.is_last_stage(rank) ? "none" : fmt::format("rank {}", mesh.next_stage(rank).value()));
}

void print_rank(const Plan& plan, GlobalRank rank) {
  fmt::print("{}\n", describe_job(plan));
  for (const Mesh* mesh : meshes_of(plan)) {
    if (mesh->contains(rank)) print_place(*mesh, rank);
  }
  const auto& [nodes, domains, launcher_ranks] = plan.placement();
  if (nodes) fmt::print("node {}, local rank {}\n", nodes->of(rank), nodes->local_rank(rank));
  if (domains) fmt::print("domain {}\n", domains->of(rank));
  if (launcher_ranks) fmt::print("the launcher's rank {}\n", plan.placement().launcher_rank(rank));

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
  if (rank) {
    print_rank(plan, *rank);
  } else {
    print_kinds(plan);
  }
  print_communicators(plan, rank.value_or(GlobalRank(0)));
}

// The output is streamed, since a large world's lists do not fit in memory. Names need no escaping.
void print_plan_json(const Plan& plan, std::optional<GlobalRank> rank,
                     const std::optional<std::string>& estimate) {
  fmt::print(R"({{"world_size": {}, )", plan.world_size());
  if (const auto& launcher_ranks = plan.placement().launcher_ranks)
    fmt::print(R"("launcher_ranks": {}, )", launcher_ranks->to_vector());
  if (estimate) fmt::print(R"("estimate": {}, )", *estimate);
  fmt::print(R"("groups": {{)");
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
