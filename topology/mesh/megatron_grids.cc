#include "rankmesh/topology/mesh/megatron_grids.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/mesh/megatron_sizes.h"

namespace rankmesh::detail {
namespace {

Grid::Names default_order() {
  return {"tp", "cp", "ep", "dp", "pp"};
}

bool has(const Grid::Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// One position in `order`, with the axis that each of the two grids has there.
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
      throw SpecError(where, fmt::format("order has the unknown axis {}", quote(name)),
                      suggest(name, default_order()));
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

/// Builds one of the two grids. If the order does not name gtp, gtp goes after the axis `inner`, or
/// else after tp, as it does in Megatron.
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

}  // namespace

MegatronGrids::MegatronGrids(const Spec& spec, std::optional<int> world_size, bool is_named)
    : sizes(resolve_sizes(spec, world_size, is_named)),
      hcp(spec.mesh.hcp),
      dynamic_cp(dynamic_cp_sizes(spec, sizes)),
      order_(checked_order(spec, sizes)),
      embedding_stages_(checked_stages(
          spec, "embedding_stages",
          spec.mesh.embedding_stages.value_or(sizes.pp > 1 ? std::vector{0, sizes.pp - 1}
                                                           : std::vector{0}),
          sizes.pp)),
      position_embedding_stages_(
          checked_stages(spec, "position_embedding_stages",
                         spec.mesh.position_embedding_stages.value_or(std::vector{0}), sizes.pp)),
      dense_(grid_of(order_, sizes, &Slot::dense, "cp")),
      expert_(grid_of(order_, sizes, &Slot::expert, "ep")) {
  if (sizes.pp == 1 || dense_.stride("pp") == expert_.stride("pp")) return;
  if (sizes.ep > 1 || sizes.etp != sizes.tp || sizes.egtp > 1) {
    throw SpecError(
        spec.where("mesh.order"),
        fmt::format(
            "the two grids disagree on the pipelines: with order {}, stages are {} ranks apart in "
            "the dense grid (tp {}, cp {}, dp {}) and {} in the expert grid (etp {}, ep {}, edp "
            "{})",
            fmt::join(order_, "-"), dense_.stride("pp"), sizes.tp, sizes.cp, sizes.dp,
            expert_.stride("pp"), sizes.etp, sizes.ep, sizes.edp),
        "put pp last in the order");
  }
  expert_ = dense_;
  expert_is_dense_ = true;
}

std::vector<Grid::Axis> MegatronGrids::axes() const {
  std::vector<Grid::Axis> axes = {
      {"tp", sizes.tp}, {"cp", sizes.cp}, {"dp", sizes.gtp * sizes.dp}, {"pp", sizes.pp}};
  std::ranges::stable_sort(axes, {}, [&](const Grid::Axis& axis) {
    return std::ranges::find(dense_.axes(), axis.name, &Grid::Axis::name);
  });
  return axes;
}

std::vector<Grid::Axis> MegatronGrids::other_axes() const {
  return {{"etp", sizes.etp}, {"ep", sizes.ep}, {"edp", sizes.egtp * sizes.edp}};
}

Grid::Names MegatronGrids::axis_names() const {
  return {"tp", "cp", "dp", "pp", "gtp", "etp", "ep", "edp", "egtp"};
}

Ranks MegatronGrids::along(const Grid::Names& axes, int point) const {
  const auto all_of = [&](const Grid::Names& grid) {
    return std::ranges::all_of(axes, [&](const std::string& axis) { return has(grid, axis); });
  };
  if (all_of({"tp", "cp", "gtp", "dp", "pp"})) return dense_.along(axes, point);
  if (all_of({"etp", "ep", "egtp", "edp", "pp"})) return expert_.along(in_expert_grid(axes), point);
  throw ArgumentError(fmt::format(
      "the axes [{}] are neither all of the dense grid (tp, cp, gtp, dp, pp) nor all of the expert "
      "grid (etp, ep, egtp, edp, pp)",
      fmt::join(axes, ", ")));
}

Ranks MegatronGrids::line(const std::string& coordinate, int point) const {
  if (coordinate == "dp") return along({"gtp", "dp"}, point);
  if (coordinate == "edp") return along({"egtp", "edp"}, point);
  return along({coordinate}, point);
}

std::string MegatronGrids::describe() const {
  const std::string levels = hcp.empty() ? "" : fmt::format(" (hcp {})", fmt::join(hcp, " x "));
  const auto shards = [](const char* axis, int count) {
    return count == 1 ? "" : fmt::format(" x {} {}", axis, count);
  };
  std::string text =
      fmt::format("tp {} x cp {}{}{} x dp {} x pp {}, in the order {}", sizes.tp, sizes.cp, levels,
                  shards("gtp", sizes.gtp), sizes.dp, sizes.pp, fmt::join(order_, "-"));
  if (sizes.ep > 1 || sizes.etp != sizes.tp || sizes.egtp > 1) {
    text += fmt::format("\nexperts: etp {} x ep {}{} x edp {} x pp {}", sizes.etp, sizes.ep,
                        shards("egtp", sizes.egtp), sizes.edp, sizes.pp);
  }
  return text;
}

std::map<std::string, std::string> MegatronGrids::settings() const {
  using fmt::to_string;
  return {{"tp", to_string(sizes.tp)},
          {"cp", to_string(sizes.cp)},
          {"pp", to_string(sizes.pp)},
          {"dp", to_string(sizes.dp)},
          {"ep", to_string(sizes.ep)},
          {"etp", to_string(sizes.etp)},
          {"vpp", to_string(sizes.vpp)},
          {"optimizer_instances", to_string(sizes.optimizer_instances)},
          {"expert_optimizer_instances", to_string(sizes.expert_optimizer_instances)},
          {"gtp", to_string(sizes.gtp)},
          {"egtp", to_string(sizes.egtp)},
          {"hcp", to_string(hcp)},
          {"dynamic_cp", to_string(dynamic_cp)},
          {"order", to_string(fmt::join(order_, "-"))},
          {"embedding_stages", to_string(embedding_stages_)},
          {"position_embedding_stages", to_string(position_embedding_stages_)}};
}

Ranks MegatronGrids::dynamic_tp_cp(int size, int point) const {
  const Grid::Names names = {"tp", "cp", "dp"};
  std::vector<Grid::Axis> axes = dense_.axes();
  std::erase_if(axes, [&](const Grid::Axis& axis) { return !has(names, axis.name); });
  const int first = along({"cp", "dp"}, point).index_of(GlobalRank(point)).value() / size * size;
  return along(names, point).select(Grid(axes).slab({"cp", "dp"}, first, first + size));
}

Ranks MegatronGrids::optimizer_instance(int point) const {
  if (sizes.expert_optimizer_instances == 1) return Ranks::range(0, sizes.world);
  const int width = sizes.edp / sizes.expert_optimizer_instances;
  const int first = line("edp", point).index_of(GlobalRank(point)).value() / width * width;
  return expert_.slab(in_expert_grid({"edp"}), first, first + width);
}

Grid::Names MegatronGrids::in_expert_grid(const Grid::Names& axes) const {
  if (!expert_is_dense_) return axes;
  Grid::Names dense = axes;
  if (has(axes, "etp")) dense.emplace_back("tp");
  if (has(axes, "edp")) dense.insert(dense.end(), {"dp", "cp", "gtp"});
  return dense;
}

}  // namespace rankmesh::detail
