#include "rankmesh/topology/mesh/named_axis_grids.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/presets/preset.h"

namespace rankmesh::detail {
namespace {

std::vector<Grid::Axis> as_axes(const std::vector<Factor>& factors) {
  std::vector<Grid::Axis> axes;
  for (const Factor& factor : factors) axes.push_back({factor.name, factor.value});
  return axes;
}

Grid after_cut(const Grid& grid, const GridDefinition::Cut& cut) {
  std::vector<Grid::Axis> axes = grid.axes();
  const auto first = std::ranges::find(axes, cut.whole.front(), &Grid::Axis::name);
  const auto place = axes.erase(first, first + std::ssize(cut.whole));
  std::ranges::copy(as_axes(cut.parts), std::inserter(axes, place));
  return Grid(std::move(axes));
}

/// Formats axes as in "tp 2 x dp 4".
std::string multiplied(const std::vector<Factor>& axes) {
  const auto term = [](const Factor& axis) {
    return fmt::format("{}{}{}", axis.name, axis.name.empty() ? "" : " ", axis.value);
  };
  return fmt::format("{}", fmt::join(std::views::transform(axes, term), " x "));
}

GridDefinition grid_definition_of(const Spec& spec) {
  const MeshSpec& mesh = spec.mesh;
  if (mesh != (mesh.preset ? MeshSpec{.preset = mesh.preset} : MeshSpec{.axes = mesh.axes})) {
    throw SpecError(spec.where("mesh"),
                    "a mesh has only one of `axes`, `preset` and Megatron's sizes", "keep one");
  }
  return mesh.preset ? grids_from_preset(spec) : grids_from_axes(spec);
}

}  // namespace

NamedAxisGrids::NamedAxisGrids(const Spec& spec, std::optional<int> world_size, bool is_named)
    : preset_(spec.mesh.preset ? std::optional(spec.mesh.preset->name) : std::nullopt),
      definition_(grid_definition_of(spec)) {
  resolve_axis_sizes(definition_, spec, world_size, is_named);
  grids_.emplace_back(as_axes(definition_.axes));
  for (const GridDefinition::Cut& cut : definition_.cuts)
    grids_.push_back(after_cut(*grid_with(cut.whole), cut));

  for (const auto& list : {axes(), other_axes()}) {
    for (const Grid::Axis& axis : list) {
      if (std::ranges::count(definition_.groups, axis.name, &GridDefinition::Group::name) == 0)
        groups_.push_back({axis.name, {axis.name}});
    }
  }
  std::ranges::copy(definition_.groups, std::back_inserter(groups_));
}

std::vector<Grid::Axis> NamedAxisGrids::other_axes() const {
  std::vector<Grid::Axis> axes;
  for (const GridDefinition::Cut& cut : definition_.cuts)
    std::ranges::copy(as_axes(cut.parts), std::back_inserter(axes));
  std::erase_if(axes, [](const Grid::Axis& axis) { return axis.name.empty(); });
  return axes;
}

std::optional<std::string> NamedAxisGrids::stage_axis() const {
  const std::string& axis = definition_.stage_axis;
  return grid_with({axis}) != nullptr ? std::optional(axis) : std::nullopt;
}

Grid::Names NamedAxisGrids::axis_names() const {
  return names_of(groups_);
}

Ranks NamedAxisGrids::along(const Grid::Names& names, int point) const {
  Grid::Names axes;
  for (const std::string& name : names) {
    const auto group = std::ranges::find(groups_, name, &GridDefinition::Group::name);
    if (group == groups_.end()) {
      throw ArgumentError(
          fmt::format("there is no axis {}; {}", quote(name), suggest(name, axis_names())));
    }
    std::ranges::copy(group->axes, std::back_inserter(axes));
  }
  if (const Grid* grid = grid_with(axes)) return grid->along(axes, point);
  throw ArgumentError(
      fmt::format("the axes [{}] do not all belong to one grid of this mesh, which is {}",
                  fmt::join(names, ", "), describe()));
}

Ranks NamedAxisGrids::line(const std::string& coordinate, int point) const {
  const Grid* grid = coordinate.empty() ? nullptr : grid_with({coordinate});
  return grid != nullptr ? grid->along({coordinate}, point) : along({coordinate}, point);
}

std::vector<GroupRule> NamedAxisGrids::groups(const std::shared_ptr<const Mesh>& mesh) const {
  std::vector<GroupRule> rules;
  for (const GridDefinition::Group& group : groups_) {
    const auto members = [mesh, axes = Grid::Names{group.name}](GlobalRank rank) {
      return mesh->along(axes, rank);
    };
    rules.push_back({.name = group.name, .members = members, .same_as = group.same_as});
  }
  return rules;
}

std::string NamedAxisGrids::describe() const {
  std::string text = multiplied(definition_.axes) + ", fastest first";
  if (preset_) text += ", as in " + *preset_;
  for (const auto& [whole, parts] : definition_.cuts)
    text += fmt::format("\n{} = {}", fmt::join(whole, " x "), multiplied(parts));
  return text;
}

std::map<std::string, std::string> NamedAxisGrids::settings() const {
  std::map<std::string, std::string> settings = {{"axes", multiplied(definition_.axes)}};
  if (preset_) settings["preset"] = *preset_;
  for (const auto& [whole, parts] : definition_.cuts) {
    for (const Factor& part : parts) {
      if (!part.name.empty()) settings[part.name] = "part of " + multiplied(parts);
    }
  }
  for (const GridDefinition::Group& group : definition_.groups)
    settings[group.name] = fmt::format("along {}", group.axes);
  return settings;
}

const Grid* NamedAxisGrids::grid_with(const Grid::Names& axes) const {
  const auto found = std::ranges::find_if(grids_, [&](const Grid& grid) {
    return std::ranges::all_of(axes, [&](const std::string& axis) {
      return std::ranges::count(grid.axes(), axis, &Grid::Axis::name) > 0;
    });
  });
  return found == grids_.end() ? nullptr : &*found;
}

}  // namespace rankmesh::detail
