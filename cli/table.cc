#include "rankmesh/cli/table.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/topology/mesh/grids.h"

namespace rankmesh::cli {

void print_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column)
      line += fmt::format("{:{}}  ", row[column], widths[column]);
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string describe_job(const Plan& plan) {
  std::string text;
  for (const Mesh* mesh : meshes_of(plan)) {
    if (!mesh->name().empty())
      text += fmt::format("{}, from rank {}: ", mesh->name(), mesh->offset());
    text += fmt::format("{} rank{} = {}\n", mesh->size(), mesh->size() == 1 ? "" : "s",
                        mesh->grids().describe());
  }
  if (const int spares = plan.process_count() - plan.world_size(); spares > 0)
    text += fmt::format("spares: {}, so the launcher starts {}\n", spares, plan.process_count());
  const Placement& placement = plan.placement();
  if (placement.nodes && placement.nodes->count() > 1)
    text += fmt::format("nodes: {}\n", placement.nodes->count());
  if (placement.has_own_domains())
    text += fmt::format("domains: {}\n", placement.domains.value().count());
  if (placement.launcher_ranks) {
    text += fmt::format("packed: ranks 0, 1 and so on are the launcher's {}\n",
                        placement.launcher_ranks->to_string());
  }
  return text;
}

std::vector<const Mesh*> meshes_of(const Plan& plan) {
  std::vector<const Mesh*> meshes;
  for (const std::string& name : plan.mesh_names()) meshes.push_back(&plan.mesh(name));
  return meshes.empty() ? std::vector{&plan.mesh()} : meshes;
}

std::string describe_range(int least, int most) {
  return least == most ? std::to_string(most) : fmt::format("{}-{}", least, most);
}

Row describe_kind(const std::string& name, const GroupSummary& summary) {
  if (summary.count == 0) return {name, "-", "0"};
  return {name, describe_range(summary.smallest, summary.largest), std::to_string(summary.count)};
}

}  // namespace rankmesh::cli
