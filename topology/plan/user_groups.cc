#include "rankmesh/topology/plan/user_groups.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <unordered_map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/mesh/grids.h"
#include "rankmesh/topology/plan/builtin_groups.h"
#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kInNoSuchMesh = "this rank is in none of its meshes";

int count_definitions(const GroupSpec& group) {
  return static_cast<int>(std::ranges::count(
      std::array{group.axes.has_value(), group.split.has_value(), group.ranks.has_value(),
                 group.pair.has_value(), group.union_of.has_value()},
      true));
}

/// Returns whether the entry defines a new group, as opposed to setting options for one.
bool defines_group(const GroupSpec& group) {
  return count_definitions(group) > 0;
}

class GroupDefiner {
 public:
  GroupDefiner(const Spec& spec, const Meshes& meshes, std::vector<GroupRule>& rules)
      : spec_(spec), meshes_(meshes), rules_(rules) {}

  void define(const GroupSpec& group) {
    if (!started_.insert(&group).second) return;
    check_definition(group);
    if (group.axes) {
      rules_.push_back(along(group, *group.axes));
    } else if (group.ranks) {
      rules_.push_back(listed(group, *group.ranks));
    } else if (group.pair) {
      rules_.push_back(paired(group, meshes_named(group, "pair", *group.pair)));
    } else if (group.union_of) {
      rules_.push_back(united(group, meshes_named(group, "union", *group.union_of)));
    } else if (group.split) {
      const GroupRule parent = parent_of(group, *group.split);
      const std::vector<int> sizes = level_sizes(group, parent.name, uniform_size(group, parent));
      std::ranges::move(split_levels(group.name, parent, sizes), std::back_inserter(rules_));
    }
  }

 private:
  [[noreturn]] void fail(const GroupSpec& group, const std::string& key, const std::string& problem,
                         const std::string& fix) const {
    throw SpecError(spec_.where("groups." + group.name + "." + key),
                    fmt::format("group {}: {}", quote(group.name), problem), fix);
  }

  void check_definition(const GroupSpec& group) const {
    if (!group.sizes.empty() && !group.split)
      fail(group, "sizes", "`sizes` needs `split`", "name the group to split");
    if (!defines_group(group)) return;
    const MeshPtr mesh = meshes_.mesh_of_group(group.name);
    if (const auto problem = problem_with_group_name(meshes_.local_name(group.name), mesh.get()))
      fail(group, "", *problem, "choose another name");
    if (std::ranges::count(rules_, group.name, &GroupRule::name) > 0)
      fail(group, "", "with this mesh, that is a built-in group", "choose another name");
    if (without_level(group.name) != group.name)
      fail(group, "", "numbers are reserved for levels, as in hcp.0", "choose another name");
    if (count_definitions(group) > 1)
      fail(group, "", "it has more than one of `axes`, `split`, `ranks`, `pair` and `union`",
           "keep one");
  }

  [[nodiscard]] std::vector<MeshPtr> meshes_named(const GroupSpec& group, const std::string& key,
                                                  const std::vector<std::string>& names) const {
    if (meshes_.names().empty())
      fail(group, key, "`" + key + "` joins meshes, but the spec has only one",
           "use `meshes` in place of `mesh`");
    if (names.size() < 2)
      fail(group, key, "`" + key + "` needs two meshes or more", suggest("", meshes_.names()));
    std::vector<MeshPtr> meshes;
    for (const std::string& name : names) {
      const MeshPtr mesh = meshes_.find(name);
      if (!mesh)
        fail(group, key, "there is no mesh " + quote(name), suggest(name, meshes_.names()));
      if (std::ranges::count(meshes, mesh) > 0)
        fail(group, key, "it repeats " + name, "name each mesh once");
      meshes.push_back(mesh);
    }
    return meshes;
  }

  [[nodiscard]] GroupRule paired(const GroupSpec& group, const std::vector<MeshPtr>& meshes) const {
    const int size = meshes[0]->size();
    for (const MeshPtr& mesh : meshes) {
      if (mesh->size() == size) continue;
      fail(group, "pair",
           fmt::format(
               "a pair joins the i-th ranks of meshes of one size, but {} has {} and {} has {}",
               meshes[0]->name(), size, mesh->name(), mesh->size()),
           "give them the same size, or join them with `union`");
    }
    const Ranks all = union_of(meshes);
    const int count = static_cast<int>(meshes.size());
    if (all.size() != size * count)
      fail(group, "pair", "its meshes overlap, so a rank would be listed twice",
           "change their offsets, or join them with `union`");
    const auto members = [all, size, count](GlobalRank rank) -> std::optional<Ranks> {
      const auto place = all.index_of(rank);
      return place ? std::optional(all.select(Ranks::range(*place % size, count, size)))
                   : std::nullopt;
    };
    return {group.name, members, kInNoSuchMesh, {}, all, all.size()};
  }

  [[nodiscard]] static GroupRule united(const GroupSpec& group,
                                        const std::vector<MeshPtr>& meshes) {
    const Ranks all = union_of(meshes);
    const auto members = [all](GlobalRank rank) {
      return all.contains(rank) ? std::optional(all) : std::nullopt;
    };
    return {group.name, members, kInNoSuchMesh, {}, all, all.size()};
  }

  [[nodiscard]] GroupRule along(const GroupSpec& group,
                                const std::vector<std::string>& written) const {
    const MeshPtr mesh = meshes_.mesh_of_group(group.name);
    if (!mesh)
      fail(group, "axes", "`axes` must belong to one mesh, but there are several",
           "put the mesh before the name: " + qualify(meshes_.names()[0], group.name));
    const std::vector<std::string> known = mesh->grids().axis_names();
    if (written.empty()) fail(group, "axes", "`axes` is empty", suggest("", known));
    std::vector<std::string> axes;
    for (const std::string& name : written) {
      const auto axis = std::ranges::find(known, normalize(name), normalize);
      if (axis == known.end())
        fail(group, "axes", "unknown axis " + quote(name), suggest(name, known));
      if (std::ranges::count(axes, *axis) > 0)
        fail(group, "axes", "`axes` repeats " + name, "name each axis once");
      axes.push_back(*axis);
    }
    try {
      std::ignore = mesh->along(axes, mesh->ranks()[0]);
    } catch (const ArgumentError& error) {
      fail(group, "axes", error.what(),
           mesh->is_megatrons() ? "together with ep, write etp for tp and edp for dp"
                                : "in place of an axis that is cut, name its parts");
    }
    const auto members = [mesh, axes](GlobalRank rank) {
      return mesh->contains(rank) ? std::optional(mesh->along(axes, rank)) : std::nullopt;
    };
    return {
        group.name,  members, "this rank is outside its mesh", {}, Ranks::range(mesh->offset(), 1),
        mesh->size()};
  }

  [[nodiscard]] GroupRule listed(const GroupSpec& group,
                                 const std::vector<std::vector<int>>& lists) const {
    if (lists.empty() || std::ranges::any_of(lists, &std::vector<int>::empty)) {
      fail(group, "ranks", "`ranks` has an empty list", "list the members, as in [[0, 1], [2, 3]]");
    }
    const int world = meshes_.world_size();
    std::vector<int> everyone;
    auto groups = std::make_shared<std::unordered_map<int, Ranks>>();
    for (const std::vector<int>& list : lists) {
      for (const int rank : list) {
        if (rank < 0 || rank >= world) {
          fail(group, "ranks", fmt::format("there is no rank {} in a world of {}", rank, world),
               fmt::format("use ranks from 0 to {}", world - 1));
        }
        if (!groups->try_emplace(rank).second) {
          fail(group, "ranks", fmt::format("rank {} is listed twice", rank),
               "list it once; groups that overlap need names of their own");
        }
      }
      const Ranks members(list);
      for (const int rank : list) (*groups)[rank] = members;
      everyone.insert(everyone.end(), list.begin(), list.end());
    }
    const auto members = [groups](GlobalRank rank) {
      const auto found = groups->find(rank.value());
      return found == groups->end() ? std::nullopt : std::optional(found->second);
    };
    return {.name = group.name,
            .members = members,
            .why_unset = "its `ranks` do not list this rank",
            .representatives = Ranks(std::move(everyone)),
            .covered = groups->size(),
            .may_differ_in_size = true};
  }

  GroupRule parent_of(const GroupSpec& group, const std::string& name) {
    const std::string last = name.substr(name.rfind('.') + 1);
    const auto own = std::ranges::find(spec_.groups, without_level(name), &GroupSpec::name);
    if (const auto boundary = boundary_of_group(last);
        boundary && (own == spec_.groups.end() || !defines_group(*own)) &&
        !(boundary == Boundary::kNode ? spec_.cluster.ranks_per_node
                                      : spec_.cluster.ranks_per_domain)) {
      fail(group, "split", "the size of " + name + " is not known",
           fmt::format("set cluster.ranks_per_{}", name_of(*boundary)));
    }
    if (own != spec_.groups.end()) define(*own);
    if (const auto found = std::ranges::find(rules_, name, &GroupRule::name); found != rules_.end())
      return *found;

    const std::vector<std::string> names = names_of(rules_);
    if (own != spec_.groups.end() && own->split &&
        std::ranges::count(names, own->name + ".0") == 0) {
      fail(group, "split", fmt::format("splitting {} leads back to itself", quote(name)),
           "split another group");
    }
    fail(group, "split", fmt::format("there is no group {} to split", quote(name)),
         suggest(name, names));
  }

  [[nodiscard]] int uniform_size(const GroupSpec& group, const GroupRule& parent) const {
    const GroupSummary summary = summarize(parent, meshes_.world_size());
    if (summary.count == 0) {
      fail(group, "split", fmt::format("{} is unset, because {}", parent.name, parent.why_unset),
           "split another group");
    }
    if (summary.smallest != summary.largest) {
      fail(group, "split",
           fmt::format("the {} groups differ in size, from {} to {}", parent.name, summary.smallest,
                       summary.largest),
           "split only groups of equal size");
    }
    return summary.largest;
  }

  [[nodiscard]] std::vector<int> level_sizes(const GroupSpec& group, const std::string& parent,
                                             int whole) const {
    if (group.sizes.empty() || group.sizes.size() > kMaxLevels) {
      fail(group, "sizes", fmt::format("`split` needs from 1 to {} `sizes`", kMaxLevels),
           "write, for example, `sizes: [2, auto]`");
    }
    const auto autos = std::ranges::count_if(group.sizes, [](const auto& size) { return !size; });
    if (autos > 1) fail(group, "sizes", "more than one size is auto", "give the others as numbers");
    std::int64_t given = 1;
    std::vector<std::string> terms;
    for (const std::optional<int>& size : group.sizes) {
      given = std::clamp<std::int64_t>(given * size.value_or(1), 0, kMaxWorldSize + 1);
      terms.push_back(size ? fmt::format("{} (given)", *size) : "auto");
    }
    if (given < 1 || (autos == 1 ? whole % given != 0 : whole != given)) {
      fail(group, "sizes",
           fmt::format("{} cannot make {}, the size of {}", fmt::join(terms, " x "), whole, parent),
           fmt::format("use sizes that multiply to {}", whole));
    }
    std::vector<int> sizes;
    for (const std::optional<int>& size : group.sizes)
      sizes.push_back(size.value_or(whole / given));
    return sizes;
  }

  const Spec& spec_;
  const Meshes& meshes_;
  std::vector<GroupRule>& rules_;
  std::set<const GroupSpec*> started_;
};

/// A running job always has the groups `domain` and `cross_domain`. Unless the spec sets
/// `ranks_per_domain`, it may use those names for groups or meshes of its own, and the built-in
/// ones are then removed. If it gives them options, they stop being aliases of `node` and
/// `cross_node`.
void fit_domain_groups(const Spec& spec, const Meshes& meshes, std::vector<GroupRule>& rules) {
  for (auto rule = rules.begin(); rule != rules.end();) {
    const std::string& name = rule->name;
    const auto entry = std::ranges::find(spec.groups, name, &GroupSpec::name);
    const bool is_domain_group =
        boundary_of_group(name.substr(name.rfind('.') + 1)) == Boundary::kDomain;
    const bool has_entry = entry != spec.groups.end();
    if (is_domain_group && has_entry) rule->same_as.reset();
    const bool gives_way = is_domain_group && !spec.cluster.ranks_per_domain &&
                           ((has_entry && defines_group(*entry)) || meshes.find(name));
    rule = gives_way ? rules.erase(rule) : rule + 1;
  }
}

}  // namespace

void add_user_groups(const Spec& spec, const Meshes& meshes, std::vector<GroupRule>& rules) {
  if (spec.groups.size() > kMaxGroups) {
    throw SpecError(spec.where("groups"),
                    fmt::format("`groups` has more than the limit of {} entries", kMaxGroups),
                    "give groups of one kind one name, as in `ranks: [[0, 1], [2, 3]]`");
  }
  std::set<std::string> names;
  fit_domain_groups(spec, meshes, rules);
  GroupDefiner definer(spec, meshes, rules);
  for (const GroupSpec& group : spec.groups) {
    if (!names.insert(group.name).second) {
      throw SpecError(spec.where("groups"), "duplicate group " + quote(group.name),
                      "keep one of the two");
    }
    definer.define(group);
  }
}

}  // namespace rankmesh::detail
