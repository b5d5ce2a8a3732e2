#include "rankmesh/topology/builtin_groups.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {

std::vector<GroupRule> builtin_groups(const std::shared_ptr<const Mesh>& mesh,
                                      const std::optional<Placement>& placement) {
  const Mesh::Sizes& size = mesh->sizes();
  const int instances = size.optimizer_instances;

  const auto along = [&](const std::vector<std::string>& axes) -> Membership {
    return [mesh, axes](GlobalRank rank) { return mesh->along(axes, rank); };
  };
  const auto stages = [&](const std::string& name, const std::vector<int>& listed) -> GroupRule {
    const auto members = [mesh, positions = Ranks(listed)](GlobalRank rank) {
      const Ranks chosen = mesh->along({"pp"}, rank).select(positions);
      return chosen.contains(rank) ? std::optional(chosen) : std::nullopt;
    };
    return {.name = name,
            .members = members,
            .why_unset = fmt::format("only pipeline stages {} have it", listed),
            .witnesses = Ranks::range(0, size.world),
            .covered = size.world / size.pp * static_cast<int>(listed.size())};
  };
  const auto itself_if_one_instance = [&](const std::string& whole) {
    return instances == 1 ? std::optional(whole) : std::nullopt;
  };
  const Membership nobody = [](GlobalRank) { return std::nullopt; };
  const std::vector<int> dp_cp_by_instance = {size.dp * size.cp / instances, instances};
  const std::vector<int> edp_by_instance = {size.edp / instances, instances};

  std::vector<GroupRule> rules = {
      {"world", along({"tp", "cp", "dp", "pp"})},
      {"tp", along({"tp"})},
      {"pp", along({"pp"})},
      {"dp", along({"dp"})},
      {"cp", along({"cp"})},
      {"mp", along({"tp", "pp"})},
      {"tp_cp", along({"tp", "cp"})},
      {"dp_cp", along({"dp", "cp"})},
      {"tp_dp", along({"tp", "dp"})},
      {"tp_dp_cp", along({"tp", "dp", "cp"})},
      stages("embd", mesh->embedding_stages()),
      stages("pos_embd", mesh->position_embedding_stages()),
      {"ep", along({"ep"})},
      {"expt_tp", along({"etp"})},
      {"expt_dp", along({"edp"})},
      {"tp_ep", along({"etp", "ep"})},
      {"tp_ep_pp", along({"etp", "ep", "pp"})},
      {.name = "intra_dp_cp",
       .members = split(along({"dp", "cp"}), dp_cp_by_instance, 0),
       .same_as = itself_if_one_instance("dp_cp")},
      {.name = "intra_expt_dp",
       .members = split(along({"edp"}), edp_by_instance, 0),
       .same_as = itself_if_one_instance("expt_dp")},
      {.name = "inter_dist_opt",
       .members = instances == 1 ? nobody : split(along({"edp"}), edp_by_instance, 1),
       .why_unset = "mesh.optimizer_instances is 1",
       .covered = instances == 1 ? 0 : size.world},
      {"intra_dist_opt", [mesh](GlobalRank rank) { return mesh->optimizer_instance(rank); }},
  };

  const auto cp = std::ranges::find(rules, "cp", &GroupRule::name);
  const std::vector<GroupRule> hcp = split_levels("hcp", *cp, mesh->hcp());
  rules.insert(cp + 1, hcp.begin(), hcp.end());

  if (placement)
    std::ranges::move(placement_groups(*placement, mesh->ranks()), std::back_inserter(rules));
  return rules;
}

std::vector<GroupRule> placement_groups(const Placement& placement, const Ranks& ranks) {
  const Placement at = placement.slice(ranks[0].value(), ranks.size());
  const auto own = [ranks](GlobalRank rank) { return GlobalRank(ranks.index_of(rank).value()); };
  const auto node = [=](GlobalRank rank) {
    return ranks.select(at.ranks_on(at.node_of(own(rank))));
  };
  const auto cross_node = [=](GlobalRank rank) {
    return ranks.select(at.with_local_rank(at.local_rank(own(rank))));
  };
  const bool uneven = !at.is_blocks() || ranks.size() % at.ranks_on(0).size() != 0;
  return {{.name = "node", .members = node, .may_differ_in_size = uneven},
          {.name = "cross_node", .members = cross_node, .may_differ_in_size = uneven}};
}

const std::vector<std::string>& builtin_group_names() {
  static const std::vector<std::string> kNames = [] {
    const auto mesh = std::make_shared<const Mesh>(Spec{.mesh = {.hcp = {1}}});
    std::vector<std::string> names;
    for (const GroupRule& rule : builtin_groups(mesh, Placement::blocks(1, 1))) {
      names.push_back(rule.name.substr(0, rule.name.find('.')));
    }
    return names;
  }();
  return kNames;
}

bool is_builtin_group(const std::string& name) {
  return std::ranges::count(builtin_group_names(), name) > 0;
}

}  // namespace rankmesh::detail
