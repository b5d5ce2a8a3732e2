#include "rankmesh/topology/mesh.h"

#include <tuple>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/mesh/megatron_grids.h"
#include "rankmesh/topology/mesh/named_axis_grids.h"

namespace rankmesh {
namespace {

int checked(const std::string& what, int value, int size) {
  if (value < 0 || value >= size) {
    throw ArgumentError(
        fmt::format("{} {} is out of range: it must be from 0 to {}", what, value, size - 1));
  }
  return value;
}

/// Turns an entry of `meshes` into a spec of its own, whose errors still point into the original
/// file.
Spec alone(const Spec& spec, const NamedMeshSpec& named) {
  const std::string path = "meshes." + named.name;
  Spec own{.world_size = named.size, .mesh = named.mesh, .locations = {{"", spec.where(path)}}};
  for (const auto& [key, location] : spec.locations) {
    if (key.starts_with(path + ".")) own.locations["mesh" + key.substr(path.size())] = location;
  }
  if (named.offset < 0 || named.offset > kMaxWorldSize)
    throw SpecError(own.where("mesh.offset"), "the offset is out of range",
                    "give the mesh's first rank");
  return own;
}

std::optional<int> rest_of_world(const NamedMeshSpec& named, std::optional<int> world_size) {
  if (named.size || named.mesh.dp || world_size <= named.offset) return std::nullopt;
  return *world_size - named.offset;
}

std::shared_ptr<const detail::MeshGrids> grids_of(const Spec& spec, std::optional<int> world_size,
                                                  bool is_named) {
  if (spec.mesh.axes.empty() && !spec.mesh.preset)
    return std::make_shared<detail::MegatronGrids>(spec, world_size, is_named);
  return std::make_shared<detail::NamedAxisGrids>(spec, world_size, is_named);
}

}  // namespace

Mesh::Mesh(const Spec& spec, std::optional<int> world_size) : Mesh(spec, world_size, "", 0) {}

Mesh::Mesh(const Spec& spec, const NamedMeshSpec& named, std::optional<int> world_size)
    : Mesh(alone(spec, named), rest_of_world(named, world_size), named.name, named.offset) {}

Mesh::Mesh(const Spec& spec, std::optional<int> world_size, std::string name, int offset)
    : name_(std::move(name)),
      offset_(offset),
      grids_(grids_of(spec, world_size, !name_.empty())),
      megatron_(dynamic_cast<const detail::MegatronGrids*>(grids_.get())),
      size_(grids_->size()) {}

std::vector<Mesh::Axis> Mesh::axes() const {
  return grids_->axes();
}

std::vector<Mesh::Axis> Mesh::other_axes() const {
  return grids_->other_axes();
}

int Mesh::coordinate(const std::string& axis, GlobalRank rank) const {
  return line(axis, rank).index_of(rank).value();
}

GlobalRank Mesh::rank_with(const std::vector<std::pair<std::string, int>>& at) const {
  GlobalRank rank(offset_);
  for (const auto& [axis, value] : at) {
    const Ranks choices = line(axis, rank);
    rank = choices[checked(axis, value, choices.size())];
  }
  for (const auto& [axis, value] : at) {
    if (coordinate(axis, rank) != value)
      throw ArgumentError(fmt::format("the coordinates {} are not those of one grid", at));
  }
  return rank;
}

Ranks Mesh::along(const std::vector<std::string>& axes, GlobalRank rank) const {
  return in_job(grids_->along(axes, point(rank)));
}

std::string Mesh::place_of(GlobalRank rank) const {
  std::vector<std::string> parts;
  for (const auto& [axis, size] : axes()) {
    if (size > 1) parts.push_back(fmt::format("{} {}", axis, coordinate(axis, rank)));
  }
  return fmt::format("{}{}{}", name_, name_.empty() || parts.empty() ? "" : ": ",
                     fmt::join(parts, ", "));
}

bool Mesh::has_stages() const {
  return grids_->stage_axis().has_value();
}

int Mesh::stage(GlobalRank rank) const {
  return pipeline(rank).index_of(rank).value();
}

bool Mesh::is_first_stage(GlobalRank rank, std::optional<int> virtual_stage) const {
  const int chunk = checked("virtual stage", virtual_stage.value_or(0), virtual_stages());
  return stage(rank) == 0 && chunk == 0;
}

bool Mesh::is_last_stage(GlobalRank rank, std::optional<int> virtual_stage) const {
  const int last = virtual_stages() - 1;
  const int chunk = checked("virtual stage", virtual_stage.value_or(last), virtual_stages());
  return stage(rank) == pipeline(rank).size() - 1 && chunk == last;
}

GlobalRank Mesh::next_stage(GlobalRank rank) const {
  const Ranks stages = pipeline(rank);
  return stages[(stage(rank) + 1) % stages.size()];
}

GlobalRank Mesh::prev_stage(GlobalRank rank) const {
  const Ranks stages = pipeline(rank);
  return stages[(stage(rank) + stages.size() - 1) % stages.size()];
}

const Mesh::Sizes& Mesh::sizes() const {
  return megatron().sizes;
}

const std::vector<int>& Mesh::hcp() const {
  return megatron().hcp;
}

const std::vector<int>& Mesh::dynamic_cp() const {
  return megatron().dynamic_cp;
}

Coordinates Mesh::coordinates(GlobalRank rank) const {
  std::ignore = megatron();
  const auto on = [&](const char* axis) { return coordinate(axis, rank); };
  return {.tp = on("tp"), .cp = on("cp"), .dp = on("dp"), .pp = on("pp")};
}

ExpertCoordinates Mesh::expert_coordinates(GlobalRank rank) const {
  std::ignore = megatron();
  const auto on = [&](const char* axis) { return coordinate(axis, rank); };
  return {.etp = on("etp"), .ep = on("ep"), .edp = on("edp"), .pp = on("pp")};
}

GlobalRank Mesh::rank_at(const Coordinates& at) const {
  std::ignore = megatron();
  return rank_with({{"tp", at.tp}, {"cp", at.cp}, {"dp", at.dp}, {"pp", at.pp}});
}

GlobalRank Mesh::rank_at_expert(const ExpertCoordinates& at) const {
  std::ignore = megatron();
  return rank_with({{"etp", at.etp}, {"ep", at.ep}, {"edp", at.edp}, {"pp", at.pp}});
}

Ranks Mesh::dynamic_tp_cp(int size, GlobalRank rank) const {
  return in_job(megatron().dynamic_tp_cp(size, point(rank)));
}

Ranks Mesh::optimizer_instance(GlobalRank rank) const {
  return in_job(megatron().optimizer_instance(point(rank)));
}

const detail::MegatronGrids& Mesh::megatron() const {
  if (megatron_ != nullptr) return *megatron_;
  throw ArgumentError(
      "this method is for a mesh of Megatron's sizes, but this mesh has `axes` or a `preset`; use "
      "axes(), coordinate() or rank_with() instead");
}

Ranks Mesh::in_job(const Ranks& points) const {
  return offset_ == 0 ? points : ranks().select(points);
}

int Mesh::point(GlobalRank rank) const {
  if (contains(rank)) return rank.value() - offset_;
  throw ArgumentError(fmt::format("rank {} is out of range{}: it must be from {} to {}",
                                  rank.value(), name_.empty() ? "" : " for mesh " + name_, offset_,
                                  offset_ + size_ - 1));
}

Ranks Mesh::line(const std::string& axis, GlobalRank rank) const {
  return in_job(grids_->line(axis, point(rank)));
}

Ranks Mesh::pipeline(GlobalRank rank) const {
  if (const auto axis = grids_->stage_axis()) return line(*axis, rank);
  throw ArgumentError("the mesh has no pipeline stages, since it has no axis called pp");
}

int Mesh::virtual_stages() const {
  return is_megatrons() ? sizes().vpp : 1;
}

}  // namespace rankmesh
