#include "rankmesh/topology/mesh.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/mesh_sizes.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh {
namespace {

using detail::Grid;

Grid::Names default_order() {
  return {"tp", "cp", "ep", "dp", "pp"};
}

bool has(const Grid::Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// One place in `order`, and the axis that each grid has there.
struct Slot {
  Grid::Axis dense;
  Grid::Axis expert;
};

Slot slot_named(const std::string& name, const Mesh::Sizes& sizes) {
  if (name == "tp") return {{"tp", sizes.tp}, {"etp", sizes.etp}};
  if (name == "cp") return {{"cp", sizes.cp}, {"cp", 1}};
  if (name == "ep") return {{"ep", 1}, {"ep", sizes.ep}};
  if (name == "gtp") return {{"gtp", sizes.gtp}, {"egtp", sizes.egtp}};
  if (name == "dp") return {{"dp", sizes.dp}, {"edp", sizes.edp}};
  return {{"pp", sizes.pp}, {"pp", sizes.pp}};
}

Grid::Names checked_order(const Spec& spec, const Mesh::Sizes& sizes) {
  if (spec.mesh.order.empty()) return default_order();
  const SourceLocation where = spec.where("mesh.order");
  Grid::Names order;
  for (const std::string& name : spec.mesh.order) {
    if (name != "gtp" && !has(default_order(), name)) {
      throw SpecError(where, fmt::format("order has the unknown axis {}", detail::quote(name)),
                      detail::suggest(name, default_order()));
    }
    if (has(order, name)) throw SpecError(where, "order repeats " + name, "name each axis once");
    order.push_back(name);
  }
  for (const std::string& name : default_order()) {
    const Slot slot = slot_named(name, sizes);
    const Grid::Axis& larger = slot.dense.size > 1 ? slot.dense : slot.expert;
    if (larger.size > 1 && !has(order, name)) {
      throw SpecError(
          where,
          fmt::format("order {} leaves out {}, but {} is {} in a world of {}",
                      fmt::join(order, "-"), name, larger.name, larger.size, sizes.world),
          fmt::format("add {} to the order; the default is tp-cp-ep-dp-pp", name));
    }
  }
  return order;
}

/// Unless the order names gtp, it follows the grid's `inner` axis, or else tp, as in Megatron.
Grid grid_of(Grid::Names order, const Mesh::Sizes& sizes, Grid::Axis Slot::* side,
             const std::string& inner) {
  if (!has(order, "gtp")) {
    const auto before = std::ranges::find(order, has(order, inner) ? inner : "tp");
    order.insert(before == order.end() ? order.begin() : before + 1, "gtp");
  }
  if (!has(order, "dp")) order.emplace_back("dp");
  std::vector<Grid::Axis> axes;
  for (const std::string& name : order) axes.push_back(slot_named(name, sizes).*side);
  return Grid(std::move(axes));
}

std::vector<int> checked_stages(const Spec& spec, const std::string& key, std::vector<int> stages,
                                int pp) {
  std::ranges::sort(stages);
  const SourceLocation where = spec.where("mesh." + key);
  if (const auto twice = std::ranges::adjacent_find(stages); twice != stages.end()) {
    throw SpecError(where, fmt::format("{} repeats stage {}", key, *twice), "list each stage once");
  }
  for (const int stage : stages) {
    if (stage < 0 || stage >= pp) {
      throw SpecError(where,
                      fmt::format("{} has stage {}, but pp is {} ({})", key, stage, pp,
                                  spec.mesh.pp ? "given" : "defaulted"),
                      fmt::format("use stages from 0 to {}", pp - 1));
    }
  }
  return stages;
}

int checked(const std::string& what, int value, int size) {
  if (value < 0 || value >= size) {
    throw ArgumentError(
        fmt::format("{} {} is out of range: it must be from 0 to {}", what, value, size - 1));
  }
  return value;
}

/// An entry of `meshes` as a spec of its own, whose errors point into the whole one.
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

Grid::Names axes_of(const std::string& coordinate) {
  if (coordinate == "dp") return {"gtp", "dp"};
  if (coordinate == "edp") return {"egtp", "edp"};
  return {coordinate};
}

}  // namespace

Mesh::Mesh(const Spec& spec, std::optional<int> world_size) : Mesh(spec, world_size, "", 0) {}

Mesh::Mesh(const Spec& spec, const NamedMeshSpec& named, std::optional<int> world_size)
    : Mesh(alone(spec, named), rest_of_world(named, world_size), named.name, named.offset) {}

Mesh::Mesh(const Spec& spec, std::optional<int> world_size, std::string name, int offset)
    : name_(std::move(name)),
      offset_(offset),
      sizes_(detail::resolve_sizes(spec, world_size, !name_.empty())),
      hcp_(spec.mesh.hcp),
      dynamic_cp_(detail::dynamic_cp_sizes(spec, sizes_)),
      order_(checked_order(spec, sizes_)),
      embedding_stages_(checked_stages(
          spec, "embedding_stages",
          spec.mesh.embedding_stages.value_or(sizes_.pp > 1 ? std::vector{0, sizes_.pp - 1}
                                                            : std::vector{0}),
          sizes_.pp)),
      position_embedding_stages_(
          checked_stages(spec, "position_embedding_stages",
                         spec.mesh.position_embedding_stages.value_or(std::vector{0}), sizes_.pp)),
      dense_(grid_of(order_, sizes_, &Slot::dense, "cp")),
      expert_(grid_of(order_, sizes_, &Slot::expert, "ep")) {
  if (sizes_.pp == 1 || dense_.stride("pp") == expert_.stride("pp")) return;
  if (sizes_.ep > 1 || sizes_.etp != sizes_.tp || sizes_.egtp > 1) {
    throw SpecError(
        spec.where("mesh.order"),
        fmt::format(
            "the two grids disagree on the pipelines: with order {}, stages are {} ranks apart in "
            "the dense grid (tp {}, cp {}, dp {}) and {} in the expert grid (etp {}, ep {}, edp "
            "{})",
            fmt::join(order_, "-"), dense_.stride("pp"), sizes_.tp, sizes_.cp, sizes_.dp,
            expert_.stride("pp"), sizes_.etp, sizes_.ep, sizes_.edp),
        "put pp last in the order");
  }
  expert_ = dense_;
  expert_is_dense_ = true;
}

Coordinates Mesh::coordinates(GlobalRank rank) const {
  const auto on = [&](const char* axis) { return position(axis, rank); };
  return {.tp = on("tp"), .cp = on("cp"), .dp = on("dp"), .pp = on("pp")};
}

ExpertCoordinates Mesh::expert_coordinates(GlobalRank rank) const {
  const auto on = [&](const char* axis) { return position(axis, rank); };
  return {.etp = on("etp"), .ep = on("ep"), .edp = on("edp"), .pp = on("pp")};
}

GlobalRank Mesh::rank_at(const Coordinates& at) const {
  GlobalRank rank(offset_);
  for (const auto& [coordinate, value] :
       {std::pair{"tp", at.tp}, {"cp", at.cp}, {"dp", at.dp}, {"pp", at.pp}})
    rank = moved(rank, coordinate, value);
  return rank;
}

GlobalRank Mesh::rank_at_expert(const ExpertCoordinates& at) const {
  GlobalRank rank(offset_);
  for (const auto& [coordinate, value] :
       {std::pair{"etp", at.etp}, {"ep", at.ep}, {"edp", at.edp}, {"pp", at.pp}})
    rank = moved(rank, coordinate, value);
  return rank;
}

bool Mesh::is_first_stage(GlobalRank rank, std::optional<int> virtual_stage) const {
  const int chunk = checked("virtual stage", virtual_stage.value_or(0), sizes_.vpp);
  return coordinates(rank).pp == 0 && chunk == 0;
}

bool Mesh::is_last_stage(GlobalRank rank, std::optional<int> virtual_stage) const {
  const int chunk = checked("virtual stage", virtual_stage.value_or(sizes_.vpp - 1), sizes_.vpp);
  return coordinates(rank).pp == sizes_.pp - 1 && chunk == sizes_.vpp - 1;
}

GlobalRank Mesh::next_stage(GlobalRank rank) const {
  return moved(rank, "pp", (position("pp", rank) + 1) % sizes_.pp);
}

GlobalRank Mesh::prev_stage(GlobalRank rank) const {
  return moved(rank, "pp", (position("pp", rank) + sizes_.pp - 1) % sizes_.pp);
}

Ranks Mesh::along(const std::vector<std::string>& axes, GlobalRank rank) const {
  const auto all_of = [&](const Grid::Names& grid) {
    return std::ranges::all_of(axes, [&](const std::string& axis) { return has(grid, axis); });
  };
  if (all_of({"tp", "cp", "gtp", "dp", "pp"})) return in_job(dense_.along(axes, point(rank)));
  if (all_of({"etp", "ep", "egtp", "edp", "pp"}))
    return in_job(expert_.along(in_expert_grid(axes), point(rank)));
  throw ArgumentError(fmt::format(
      "the axes [{}] are neither all of the dense grid (tp, cp, gtp, dp, pp) nor all of the expert "
      "grid (etp, ep, egtp, edp, pp)",
      fmt::join(axes, ", ")));
}

Ranks Mesh::dynamic_tp_cp(int size, GlobalRank rank) const {
  const Grid::Names names = {"tp", "cp", "dp"};
  std::vector<Grid::Axis> axes = dense_.axes();
  std::erase_if(axes, [&](const Grid::Axis& axis) { return !has(names, axis.name); });
  const int first = along({"cp", "dp"}, rank).index_of(rank).value() / size * size;
  return along(names, rank).select(Grid(axes).slab({"cp", "dp"}, first, first + size));
}

Ranks Mesh::optimizer_instance(GlobalRank rank) const {
  if (sizes_.expert_optimizer_instances == 1) return ranks();
  const int width = sizes_.edp / sizes_.expert_optimizer_instances;
  const int first = expert_coordinates(rank).edp / width * width;
  return in_job(expert_.slab(in_expert_grid({"edp"}), first, first + width));
}

std::string Mesh::place_of(GlobalRank rank) const {
  std::vector<std::string> parts;
  for (const auto& [axis, size] : dense_.axes()) {
    if (axis != "gtp" && axis != "ep" && along(axes_of(axis), rank).size() > 1)
      parts.push_back(fmt::format("{} {}", axis, position(axis, rank)));
  }
  return fmt::format("{}{}{}", name_, name_.empty() || parts.empty() ? "" : ": ",
                     fmt::join(parts, ", "));
}

Ranks Mesh::in_job(const Ranks& points) const {
  return offset_ == 0 ? points : ranks().select(points);
}

int Mesh::point(GlobalRank rank) const {
  if (contains(rank)) return rank.value() - offset_;
  throw ArgumentError(fmt::format("rank {} is out of range{}: it must be from {} to {}",
                                  rank.value(), name_.empty() ? "" : " for mesh " + name_, offset_,
                                  offset_ + sizes_.world - 1));
}

Grid::Names Mesh::in_expert_grid(const Grid::Names& axes) const {
  if (!expert_is_dense_) return axes;
  Grid::Names dense = axes;
  if (has(axes, "etp")) dense.emplace_back("tp");
  if (has(axes, "edp")) dense.insert(dense.end(), {"dp", "cp", "gtp"});
  return dense;
}

int Mesh::position(const std::string& coordinate, GlobalRank rank) const {
  return along(axes_of(coordinate), rank).index_of(rank).value();
}

GlobalRank Mesh::moved(GlobalRank rank, const std::string& coordinate, int to) const {
  const Ranks line = along(axes_of(coordinate), rank);
  return line[checked(coordinate, to, line.size())];
}

}  // namespace rankmesh
