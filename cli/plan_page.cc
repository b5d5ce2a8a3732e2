#include "rankmesh/cli/plan_page.h"

#include <string>
#include <system_error>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/cli/output_file.h"
#include "rankmesh/cli/plan_page_template.h"
#include "rankmesh/cli/table.h"

namespace rankmesh::cli {
namespace {

nlohmann::json page_data(const Plan& plan, std::optional<GlobalRank> selected) {
  using nlohmann::json;
  json data = {{"title", std::filesystem::path(plan.spec().where("").file).filename().string()},
               {"layout", describe_job(plan)},
               {"warnings", plan.warnings()},
               {"world", plan.world_size()},
               {"selected", selected ? selected->value() : -1}};
  for (const Mesh* mesh : meshes_of(plan)) {
    if (mesh->is_megatrons()) continue;
    for (const auto& axes : {mesh->axes(), mesh->other_axes()}) {
      for (const auto& [axis, size] : axes) data["axes"].push_back(axis);
    }
  }
  for (const std::string& name : plan.group_names()) {
    json groups = json::array();
    plan.for_each_group(name, [&](const Ranks& members) { groups.push_back(members.to_vector()); });
    if (!groups.empty()) data["kinds"].push_back({{"name", name}, {"groups", std::move(groups)}});
  }
  return data;
}

}  // namespace

void write_plan_page(const Plan& plan, std::optional<GlobalRank> selected,
                     const std::filesystem::path& file) {
  if (plan.world_size() > kMaxDrawnRanks) {
    throw ArgumentError(fmt::format("--html draws at most {} ranks, and the plan has {}; lower dp",
                                    kMaxDrawnRanks, plan.world_size()));
  }
  if (std::error_code absent; std::filesystem::equivalent(file, plan.spec().where("").file, absent))
    throw ArgumentError("--html names the spec itself; choose another name for the page");
  write_page(page_data(plan, selected), file);
}

void write_page(const nlohmann::json& data, const std::filesystem::path& file) {
  const std::string text = data.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  write_page_with_data(file, kPageBeforeData, text, kPageAfterData);
}

}  // namespace rankmesh::cli
