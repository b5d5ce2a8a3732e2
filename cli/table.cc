#include "rankmesh/cli/table.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::cli {

namespace {

std::string describe_mesh(const Mesh& mesh) {
  const Mesh::Sizes& size = mesh.sizes();
  const std::string hcp =
      mesh.hcp().empty() ? "" : fmt::format(" (hcp {})", fmt::join(mesh.hcp(), " x "));
  const auto shards = [](const char* axis, int count) {
    return count == 1 ? "" : fmt::format(" x {} {}", axis, count);
  };
  std::string text =
      fmt::format("{} rank{} = tp {} x cp {}{}{} x dp {} x pp {}, in the order {}\n", size.world,
                  size.world == 1 ? "" : "s", size.tp, size.cp, hcp, shards("gtp", size.gtp),
                  size.dp, size.pp, fmt::join(mesh.order(), "-"));
  if (size.ep > 1 || size.etp != size.tp || size.egtp > 1) {
    text += fmt::format("experts: etp {} x ep {}{} x edp {} x pp {}\n", size.etp, size.ep,
                        shards("egtp", size.egtp), size.edp, size.pp);
  }
  return text;
}

}  // namespace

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

std::string describe_layout(const Plan& plan) {
  std::string text;
  for (const Mesh* mesh : meshes_of(plan)) {
    if (!mesh->name().empty())
      text += fmt::format("{}, from rank {}: ", mesh->name(), mesh->offset());
    text += describe_mesh(*mesh);
  }
  if (const auto& placement = plan.placement(); placement && placement->node_count() > 1) {
    text += fmt::format("nodes: {}\n", placement->node_count());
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
