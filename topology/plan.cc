#include "rankmesh/topology/plan.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/topology/builtin_groups.h"
#include "rankmesh/topology/group_options.h"
#include "rankmesh/topology/settings.h"
#include "rankmesh/topology/spelling.h"
#include "rankmesh/topology/user_groups.h"

namespace rankmesh {
namespace {

using detail::GroupRule;

std::optional<Placement> checked_placement(const Spec& spec, int world,
                                           std::optional<Placement> real) {
  if (!spec.cluster.ranks_per_node) return real;
  const int per_node = *spec.cluster.ranks_per_node;
  const SourceLocation where = spec.where("cluster.ranks_per_node");
  if (per_node < 1)
    throw SpecError(where, "cluster.ranks_per_node must be at least 1", "write 1 or more");

  Placement planned = Placement::blocks(world, per_node);
  for (int node = 0; real && *real != planned; ++node) {
    if (real->ranks_on(node) == planned.ranks_on(node)) continue;
    throw SpecError(
        where,
        fmt::format("with ranks_per_node {}, node {} should hold ranks {}, but it holds {}",
                    per_node, node, planned.ranks_on(node).to_string(),
                    real->ranks_on(node).to_string()),
        "launch that many consecutive ranks on each node, or change or leave out ranks_per_node");
  }
  return planned;
}

}  // namespace

struct Plan::State {
  Spec spec;
  std::shared_ptr<const Mesh> mesh;
  std::optional<Placement> placement;
  std::vector<GroupRule> rules;

  [[nodiscard]] const GroupRule* find(std::string_view name) const {
    const auto found = std::ranges::find(rules, name, &GroupRule::name);
    return found == rules.end() ? nullptr : &*found;
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(rules.size());
    for (const GroupRule& rule : rules) names.push_back(rule.name);
    return names;
  }

  [[nodiscard]] std::string why_missing(std::string_view name) const {
    if (find(std::string(name) + ".0") != nullptr) {
      return fmt::format("it is a list of levels: ask for '{}.0'", name);
    }
    if (name.starts_with("hcp") && mesh->hcp().empty()) return "the spec gives no mesh.hcp";
    if (name == "node" || name == "cross_node") {
      return "the placement is not known: set cluster.ranks_per_node";
    }
    return "the spec has no such group; " + detail::suggest(name, names());
  }

  [[nodiscard]] const GroupRule& rule(std::string_view name) const {
    if (const GroupRule* found = find(name)) return *found;
    throw ArgumentError(fmt::format("no group {}: {}", detail::quote(name), why_missing(name)));
  }
};

Plan::Plan(Spec spec, std::optional<int> world_size)
    : Plan(std::move(spec), world_size, std::nullopt) {}

Plan::Plan(Spec spec, const Placement& placement)
    : Plan(std::move(spec), placement.world_size(), placement) {}

Plan::Plan(Spec spec, std::optional<int> world_size, std::optional<Placement> placement) {
  auto mesh = std::make_shared<const Mesh>(spec, world_size);
  placement = checked_placement(spec, mesh->sizes().world, std::move(placement));
  std::vector<GroupRule> rules = detail::builtin_groups(mesh, placement);
  detail::add_user_groups(spec, mesh, rules);
  state_ = std::make_shared<State>(
      State{std::move(spec), std::move(mesh), std::move(placement), std::move(rules)});
  detail::check_group_options(*this, state_->rules);
}

const Spec& Plan::spec() const {
  return state_->spec;
}

const Mesh& Plan::mesh() const {
  return *state_->mesh;
}

const std::optional<Placement>& Plan::placement() const {
  return state_->placement;
}

std::string Plan::describe(GlobalRank rank) const {
  return mesh().describe(rank);
}

std::vector<std::string> Plan::group_names() const {
  return state_->names();
}

bool Plan::has_group(std::string_view name) const {
  return state_->find(name) != nullptr;
}

std::optional<Ranks> Plan::group_of(std::string_view name, GlobalRank rank) const {
  if (rank.value() < 0 || rank.value() >= world_size()) {
    throw ArgumentError(
        fmt::format("there is no rank {} in a world of {}", rank.value(), world_size()));
  }
  return state_->rule(name).members(rank);
}

std::vector<Ranks> Plan::groups(std::string_view name) const {
  std::vector<Ranks> all;
  for_each_group(name, [&](const Ranks& members) { all.push_back(members); });
  return all;
}

void Plan::for_each_group(std::string_view name,
                          const std::function<void(const Ranks&)>& visit) const {
  detail::for_each_group(state_->rule(name), world_size(), visit);
}

GroupSummary Plan::summary(std::string_view name) const {
  return detail::summarize(state_->rule(name), world_size());
}

std::string Plan::why_unset(std::string_view name) const {
  const GroupRule* rule = state_->find(name);
  return rule != nullptr ? rule->why_unset : state_->why_missing(name);
}

std::string Plan::owner_of(std::string_view name) const {
  return state_->rule(name).same_as.value_or(std::string(name));
}

GroupOptions Plan::options(std::string_view name) const {
  return detail::resolve_options(spec(), owner_of(name));
}

std::map<std::string, std::string> Plan::settings() const {
  return detail::settings_of(*this);
}

}  // namespace rankmesh
