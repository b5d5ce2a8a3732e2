#include "rankmesh/topology/plan/meshes.h"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/mesh/grids.h"
#include "rankmesh/topology/plan/builtin_groups.h"
#include "rankmesh/topology/spec/factor.h"
#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::detail {
namespace {

int end_of(const Mesh& mesh) {
  return mesh.offset() + mesh.size();
}

std::string name_span(int first, int end) {
  return end - first == 1 ? fmt::format("rank {}", first)
                          : fmt::format("ranks {}-{}", first, end - 1);
}

void check_mesh_names(const Spec& spec) {
  if (spec.mesh != MeshSpec{}) {
    throw SpecError(spec.where("meshes"), "the spec has both `mesh` and `meshes`",
                    "move the mesh under `meshes`, and give it a name");
  }
  if (spec.meshes.size() > kMaxMeshes) {
    throw SpecError(spec.where("meshes"),
                    fmt::format("there are more than the limit of {} meshes", kMaxMeshes),
                    "merge identical meshes into one with a larger dp");
  }
  std::set<std::string> taken;
  for (const GroupSpec& group : spec.groups) taken.insert(group.name);
  for (const NamedMeshSpec& mesh : spec.meshes) {
    std::optional<std::string> problem = problem_with_group_name(mesh.name, nullptr);
    if (!taken.insert(mesh.name).second) problem = "a group or another mesh has that name";
    if (problem) {
      throw SpecError(spec.where("meshes." + mesh.name),
                      fmt::format("mesh {}: {}", quote(mesh.name), *problem),
                      "choose another name");
    }
  }
}

void check_cover(const Spec& spec, std::vector<MeshPtr> meshes, int world) {
  std::ranges::stable_sort(meshes, {}, &Mesh::offset);
  int covered = 0;
  for (const MeshPtr& mesh : meshes) {
    if (end_of(*mesh) > world) {
      throw SpecError(spec.where("meshes." + mesh->name() + ".offset"),
                      fmt::format("mesh {} goes past the world's end: with offset {} and size {} "
                                  "it has {}, but the world has {} ranks",
                                  mesh->name(), mesh->offset(), mesh->size(),
                                  name_span(mesh->offset(), end_of(*mesh)), world),
                      fmt::format("use {} ranks, or lower its offset or its size", end_of(*mesh)));
    }
    if (mesh->offset() > covered) {
      throw SpecError(spec.where("meshes." + mesh->name() + ".offset"),
                      fmt::format("no mesh holds {}, before mesh {}",
                                  name_span(covered, mesh->offset()), mesh->name()),
                      fmt::format("set `offset: {}`, or add a mesh there", covered));
    }
    covered = std::max(covered, end_of(*mesh));
  }
  if (covered == world) return;
  throw SpecError(spec.where("meshes"),
                  fmt::format("no mesh holds {}, at the end of a world of {}",
                              name_span(covered, world), world),
                  fmt::format("a mesh starts at rank 0 unless it has an `offset`; give one "
                              "`offset: {0}`, or use {0} ranks",
                              covered));
}

/// Converts a rule for one mesh's ranks into a rule for the whole job, in which other ranks have no
/// such group.
GroupRule confine(GroupRule rule, const MeshPtr& mesh) {
  rule.name = qualify(mesh->name(), rule.name);
  if (rule.same_as) rule.same_as = qualify(mesh->name(), *rule.same_as);
  rule.members = [mesh, inside = std::move(rule.members)](GlobalRank rank) {
    return mesh->contains(rank) ? inside(rank) : std::nullopt;
  };
  const std::string span =
      fmt::format("mesh {} has only {}", mesh->name(), name_span(mesh->offset(), end_of(*mesh)));
  rule.why_unset = rule.why_unset.empty() ? span : rule.why_unset + ", and " + span;
  rule.representatives = mesh->ranks().select(rule.representatives);
  rule.covered = rule.covered.value_or(mesh->size());
  return rule;
}

/// A concatenation of runs of consecutive ranks. add() skips the ranks that it already has.
class Spans final : public Sequence {
 public:
  void add(int rank, int end) {
    while (rank < end) {
      int stop = end;
      int next = end;
      for (const auto& [first, last] : spans_) {
        if (last > rank && first < stop) std::tie(stop, next) = std::pair(first, last);
      }
      if (stop > rank) spans_.emplace_back(rank, stop);
      size_ += std::max(stop - rank, 0);
      rank = next;
    }
  }

  int size() const override { return size_; }

  int at(int index) const override {
    auto span = spans_.begin();
    for (; index >= span->second - span->first; ++span) index -= span->second - span->first;
    return span->first + index;
  }

  std::optional<int> index_of(int value) const override {
    int before = 0;
    for (const auto& [first, end] : spans_) {
      if (value >= first && value < end) return before + value - first;
      before += end - first;
    }
    return std::nullopt;
  }

 private:
  std::vector<std::pair<int, int>> spans_;
  int size_ = 0;
};

}  // namespace

Meshes::Meshes(const Spec& spec, std::optional<int> world_size) {
  if (spec.meshes.empty()) {
    all_ = {std::make_shared<const Mesh>(spec, world_size)};
    world_size_ = all_[0]->size();
    return;
  }
  check_mesh_names(spec);
  if (const auto stated = known_world(spec, world_size, /*is_named=*/false)) {
    world_size_ = stated->value;
  } else {
    for (const NamedMeshSpec& named : spec.meshes)
      world_size_ =
          std::min(std::max(world_size_, end_of(Mesh(spec, named, std::nullopt))), kMaxWorldSize);
  }
  for (const NamedMeshSpec& named : spec.meshes)
    all_.push_back(std::make_shared<const Mesh>(spec, named, world_size_));
  check_cover(spec, all_, world_size_);
}

std::vector<std::string> Meshes::names() const {
  std::vector<std::string> names;
  for (const MeshPtr& mesh : all_) {
    if (!mesh->name().empty()) names.push_back(mesh->name());
  }
  return names;
}

MeshPtr Meshes::find(std::string_view name) const {
  const auto found = std::ranges::find(all_, name, &Mesh::name);
  return found == all_.end() ? nullptr : *found;
}

MeshPtr Meshes::mesh_of_group(std::string_view group) const {
  if (all_[0]->name().empty()) return all_[0];
  const auto dot = group.find('.');
  return dot == std::string_view::npos ? nullptr : find(group.substr(0, dot));
}

std::string Meshes::local_name(std::string_view group) const {
  const MeshPtr mesh = mesh_of_group(group);
  return std::string(group.substr(mesh ? qualify(mesh->name(), "").size() : 0));
}

std::vector<GroupRule> Meshes::builtin_rules(const Placement& placement) const {
  const auto rules_of = [&](const MeshPtr& mesh) {
    return builtin_groups(mesh->ranks(), mesh->grids().groups(mesh), placement);
  };
  if (all_[0]->name().empty()) return rules_of(all_[0]);
  std::vector<GroupRule> rules = builtin_groups(Ranks::range(0, world_size_), {}, placement);
  for (const MeshPtr& mesh : all_) {
    for (GroupRule& rule : rules_of(mesh)) rules.push_back(confine(std::move(rule), mesh));
  }
  return rules;
}

Ranks union_of(const std::vector<MeshPtr>& meshes) {
  const auto spans = std::make_shared<Spans>();
  for (const MeshPtr& mesh : meshes) spans->add(mesh->offset(), end_of(*mesh));
  return Ranks(spans);
}

}  // namespace rankmesh::detail
