#include "rankmesh/topology/plan.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/mesh/grids.h"
#include "rankmesh/topology/placement/cluster.h"
#include "rankmesh/topology/plan/meshes.h"
#include "rankmesh/topology/plan/option_checks.h"
#include "rankmesh/topology/plan/recovery.h"
#include "rankmesh/topology/plan/user_groups.h"
#include "rankmesh/topology/spec/group_names.h"
#include "rankmesh/topology/spec/group_options.h"

namespace rankmesh {

using detail::GroupRule;

struct Plan::State {
  Spec spec;
  detail::Meshes meshes;
  Placement placement;
  std::vector<GroupRule> rules;

  void check_rank(GlobalRank rank) const {
    if (rank.value() >= 0 && rank.value() < meshes.world_size()) return;
    throw ArgumentError(fmt::format("rank {} is out of range: the world has {} ranks", rank.value(),
                                    meshes.world_size()));
  }

  [[nodiscard]] const GroupRule* find(std::string_view name) const {
    const auto found = std::ranges::find(rules, name, &GroupRule::name);
    return found == rules.end() ? nullptr : &*found;
  }

  [[nodiscard]] std::string why_missing(std::string_view name) const {
    if (find(std::string(name) + ".0") != nullptr) {
      return fmt::format("it is a list of levels: ask for '{}.0'", name);
    }
    const detail::MeshPtr mesh = meshes.mesh_of_group(name);
    const std::string own = meshes.local_name(name);
    if (const auto boundary = detail::boundary_of_group(own))
      return fmt::format("the placement is not known: set cluster.ranks_per_{}",
                         name_of(*boundary));
    if (mesh && mesh->is_megatrons() && own.starts_with("hcp") && mesh->hcp().empty())
      return "the spec gives no mesh.hcp";
    for (const std::string& each : mesh ? std::vector<std::string>() : meshes.names()) {
      const std::string full = detail::qualify(each, own);
      if (find(full) != nullptr || find(full + ".0") != nullptr)
        return fmt::format("each mesh has its own: ask for '{}'", full);
    }
    return "the spec has no such group; " + detail::suggest(name, detail::names_of(rules));
  }

  [[nodiscard]] const GroupRule& rule(std::string_view name) const {
    if (const GroupRule* found = find(name)) return *found;
    throw ArgumentError(fmt::format("no group {}: {}", detail::quote(name), why_missing(name)));
  }
};

Plan::Plan(Spec spec, std::optional<int> world_size) : Plan(std::move(spec), world_size, nullptr) {}

Plan::Plan(Spec spec, const Placement& placement)
    : Plan(std::move(spec), placement.nodes.value().world_size(), &placement) {}

Plan::Plan(Spec spec, std::optional<int> world_size, const Placement* real) {
  detail::Meshes meshes(spec, world_size);
  detail::check_spares(spec, meshes.world_size());
  const auto rules_for = [&](const Placement& placement) {
    std::vector<GroupRule> rules = meshes.builtin_rules(placement);
    detail::add_user_groups(spec, meshes, rules);
    return rules;
  };
  Placement placement = real != nullptr ? detail::with_planned_domains(spec, *real)
                                        : detail::planned_placement(spec, meshes.world_size());
  std::vector<GroupRule> rules = rules_for(placement);
  if (real == nullptr) {
    placement = detail::pack(spec, rules, placement);
    if (placement.launcher_ranks) rules = rules_for(placement);
  }
  state_ = std::make_shared<State>(
      State{std::move(spec), std::move(meshes), std::move(placement), std::move(rules)});
  // The options are checked first, because a violated `within` explains a wrong placement better
  // than a mismatch with the cluster's sizes does.
  detail::check_group_options(*this, state_->meshes, state_->rules);
  if (real != nullptr) detail::check_cluster(state_->spec, state_->placement);
}

const Spec& Plan::spec() const {
  return state_->spec;
}

const Mesh& Plan::mesh(std::string_view name) const {
  if (const detail::MeshPtr found = state_->meshes.find(name)) return *found;
  if (mesh_names().empty()) throw ArgumentError("the spec has one `mesh`, which has no name");
  throw ArgumentError((name.empty() ? "the spec has `meshes`, so name one; "
                                    : "there is no mesh " + detail::quote(name) + "; ") +
                      detail::suggest(name, mesh_names()));
}

std::vector<std::string> Plan::mesh_names() const {
  return state_->meshes.names();
}

int Plan::world_size() const {
  return state_->meshes.world_size();
}

const Placement& Plan::placement() const {
  return state_->placement;
}

Placement Plan::pack(const Placement& launched) const {
  return detail::pack(spec(), state_->rules, launched);
}

std::string Plan::describe(GlobalRank rank) const {
  return describe(rank, placement());
}

std::string Plan::describe(GlobalRank rank, const Placement& real) const {
  state_->check_rank(rank);
  std::vector<std::string> places;
  for (const detail::MeshPtr& each : state_->meshes.all()) {
    if (each->contains(rank)) places.push_back(each->place_of(rank));
  }
  std::erase(places, "");
  if (const int launched = real.launcher_rank(rank);
      placement().launcher_ranks || launched != rank.value())
    places.push_back(fmt::format("launched as {}", launched));
  return places.empty() ? fmt::format("rank {}", rank.value())
                        : fmt::format("rank {} ({})", rank.value(), fmt::join(places, "; "));
}

std::vector<std::string> Plan::group_names() const {
  return detail::names_of(state_->rules);
}

bool Plan::has_group(std::string_view name) const {
  return state_->find(name) != nullptr;
}

std::optional<Ranks> Plan::group_of(std::string_view name, GlobalRank rank) const {
  state_->check_rank(rank);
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

std::vector<std::string> Plan::warnings() const {
  std::vector<std::string> warnings;
  // A spec that came from a string, and not from a file, has a name such as "<spec>".
  if (const std::string file = spec().where("").file;
      spec().locations.size() == 1 && !file.starts_with('<'))
    warnings.push_back(file + " is empty, so every size is 1 but dp, which takes all the ranks");
  for (const detail::MeshPtr& each : state_->meshes.all()) {
    for (const std::string& name : each->grids().busiest_groups()) {
      const GroupRule* rule = state_->find(detail::qualify(each->name(), name));
      if (const auto warning =
              rule != nullptr ? detail::crossing_warning(*this, *rule) : std::nullopt)
        warnings.push_back(*warning);
    }
  }
  return warnings;
}

}  // namespace rankmesh
