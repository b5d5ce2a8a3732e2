// The groups that Megatron's initialiser makes.

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/mesh/megatron_grids.h"

namespace rankmesh::detail {
namespace {

using MeshPtr = std::shared_ptr<const Mesh>;
using Rules = std::vector<GroupRule>;

MembersOf members_along(const MeshPtr& mesh, const std::vector<std::string>& axes) {
  return [mesh, axes](GlobalRank rank) { return mesh->along(axes, rank); };
}

std::optional<std::string> itself_if(bool condition, const std::string& other) {
  return condition ? std::optional(other) : std::nullopt;
}

GroupRule stages(const MeshPtr& mesh, const std::string& name, const std::vector<int>& listed) {
  const Mesh::Sizes& size = mesh->sizes();
  const auto members = [mesh, positions = Ranks(listed)](GlobalRank rank) {
    const Ranks chosen = mesh->along({"pp"}, rank).select(positions);
    return chosen.contains(rank) ? std::optional(chosen) : std::nullopt;
  };
  return {.name = name,
          .members = members,
          .why_unset = fmt::format("only pipeline stages {} have it", listed),
          .representatives = Ranks::range(0, size.world),
          .covered = size.world / size.pp * static_cast<int>(listed.size())};
}

void add_optimizer_groups(const MeshPtr& mesh, Rules& rules) {
  const Mesh::Sizes& size = mesh->sizes();
  const int dense = size.optimizer_instances;
  const int expert = size.expert_optimizer_instances;
  const auto of_dp_cp = [&](int level) {
    return split(members_along(mesh, {"dp", "cp"}), {size.dp * size.cp / dense, dense}, level);
  };
  const auto of_expt_dp = [&](int level) {
    return split(members_along(mesh, {"edp"}), {size.edp / expert, expert}, level);
  };
  const MembersOf nobody = [](GlobalRank) { return std::nullopt; };
  const MembersOf across_instances = dense == expert ? of_expt_dp(1) : of_dp_cp(1);
  rules.insert(
      rules.end(),
      {{.name = "intra_dp_cp", .members = of_dp_cp(0), .same_as = itself_if(dense == 1, "dp_cp")},
       {.name = "intra_expt_dp",
        .members = of_expt_dp(0),
        .same_as = itself_if(expert == 1, "expt_dp")},
       {.name = "inter_dist_opt",
        .members = dense == 1 ? nobody : across_instances,
        .why_unset = "mesh.optimizer_instances is 1",
        .covered = dense == 1 ? 0 : size.world},
       {"intra_dist_opt", [mesh](GlobalRank rank) { return mesh->optimizer_instance(rank); }}});
  if (expert > 1 && expert != dense) rules.push_back({"inter_expt_dist_opt", of_expt_dp(1)});
}

void add_weight_shard_groups(const MeshPtr& mesh, Rules& rules) {
  if (mesh->sizes().gtp > 1) {
    rules.insert(rules.end(), {{"gtp_remat", members_along(mesh, {"gtp"})},
                               {"dp_gtp_remat", members_along(mesh, {"gtp", "dp"})},
                               {"dp_cp_gtp_remat", members_along(mesh, {"gtp", "dp", "cp"})}});
  }
  if (mesh->sizes().egtp > 1) {
    rules.insert(rules.end(),
                 {{"expt_gtp_remat", members_along(mesh, {"egtp"})},
                  {"expt_dp_gtp_remat", members_along(mesh, {"egtp", "edp"})},
                  {"tp_ep_pp_with_egtp_remat", members_along(mesh, {"etp", "ep", "egtp", "pp"})}});
  }
}

void add_dynamic_cp_groups(const MeshPtr& mesh, Rules& rules) {
  const int whole = mesh->sizes().dp * mesh->sizes().cp;
  for (const int size : mesh->dynamic_cp()) {
    const GroupRule run{
        .name = fmt::format("dynamic_cp_{}", size),
        .members = split(members_along(mesh, {"dp", "cp"}), {size, whole / size}, 0),
        .same_as = itself_if(size == whole, "dp_cp")};
    rules.push_back(run);
    rules.push_back(
        {.name = fmt::format("dynamic_tp_cp_{}", size),
         .members = [mesh, size](GlobalRank rank) { return mesh->dynamic_tp_cp(size, rank); },
         .same_as = itself_if(mesh->sizes().tp == 1, run.same_as.value_or(run.name))});
  }
}

}  // namespace

std::vector<GroupRule> MegatronGrids::groups(const MeshPtr& mesh) const {
  Rules rules = {
      {"tp", members_along(mesh, {"tp"})},
      {"pp", members_along(mesh, {"pp"})},
      {"dp", members_along(mesh, {"dp"})},
      {"cp", members_along(mesh, {"cp"})},
      {"mp", members_along(mesh, {"tp", "gtp", "pp"})},
      {"tp_cp", members_along(mesh, {"tp", "cp"})},
      {"dp_cp", members_along(mesh, {"dp", "cp"})},
      {"tp_dp", members_along(mesh, {"tp", "gtp", "dp"})},
      {"tp_dp_cp", members_along(mesh, {"tp", "gtp", "dp", "cp"})},
      stages(mesh, "embd", embedding_stages_),
      stages(mesh, "pos_embd", position_embedding_stages_),
      {"ep", members_along(mesh, {"ep"})},
      {"expt_tp", members_along(mesh, {"etp"})},
      {"expt_dp", members_along(mesh, {"edp"})},
      {"tp_ep", members_along(mesh, {"etp", "ep"})},
      {"tp_ep_pp", members_along(mesh, {"etp", "ep", "pp"})},
  };
  const auto cp = std::ranges::find(rules, "cp", &GroupRule::name);
  const Rules levels = split_levels("hcp", *cp, mesh->hcp());
  rules.insert(cp + 1, levels.begin(), levels.end());

  add_optimizer_groups(mesh, rules);
  add_weight_shard_groups(mesh, rules);
  add_dynamic_cp_groups(mesh, rules);
  return rules;
}

}  // namespace rankmesh::detail
