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
  axes.reserve(factors.size());
  for (const Factor& factor : factors) axes.push_back({factor.name, factor.value});
  return axes;
}

Grid after_cut(const Grid& grid, const Scheme::Cut& cut) {
  std::vector<Grid::Axis> axes = grid.axes();
  const auto first = std::ranges::find(axes, cut.whole.front(), &Grid::Axis::name);
  const auto place = axes.erase(first, first + std::ssize(cut.whole));
  std::ranges::copy(as_axes(cut.parts), std::inserter(axes, place));
  return Grid(std::move(axes));
}

/// "tp 2 x dp 4"
std::string multiplied(const std::vector<Factor>& axes) {
  const auto term = [](const Factor& axis) {
    return fmt::format("{}{}{}", axis.name, axis.name.empty() ? "" : " ", axis.value);
  };
  return fmt::format("{}", fmt::join(std::views::transform(axes, term), " x "));
}

Scheme scheme_of(const Spec& spec) {
  const MeshSpec& mesh = spec.mesh;
  if (mesh != (mesh.preset ? MeshSpec{.preset = mesh.preset} : MeshSpec{.axes = mesh.axes})) {
    throw SpecError(spec.where("mesh"),
                    "a mesh has only one of `axes`, `preset` and Megatron's sizes", "keep one");
  }
  return mesh.preset ? scheme_of_preset(spec) : scheme_of_axes(spec);
}

}  // namespace

NamedGeometry::NamedGeometry(const Spec& spec, std::optional<int> world_size, bool is_named)
    : preset_(spec.mesh.preset ? std::optional(spec.mesh.preset->name) : std::nullopt),
      scheme_(scheme_of(spec)) {
  fit(scheme_, spec, world_size, is_named);
  grids_.emplace_back(as_axes(scheme_.axes));
  for (const Scheme::Cut& cut : scheme_.cuts)
    grids_.push_back(after_cut(*grid_with(cut.whole), cut));

  for (const auto& list : {axes(), other_axes()}) {
    for (const Grid::Axis& axis : list) {
      if (std::ranges::count(scheme_.groups, axis.name, &Scheme::Group::name) == 0)
        groups_.push_back({axis.name, {axis.name}});
    }
  }
  std::ranges::copy(scheme_.groups, std::back_inserter(groups_));
}

std::vector<Grid::Axis> NamedGeometry::other_axes() const {
  std::vector<Grid::Axis> axes;
  for (const Scheme::Cut& cut : scheme_.cuts)
    std::ranges::copy(as_axes(cut.parts), std::back_inserter(axes));
  std::erase_if(axes, [](const Grid::Axis& axis) { return axis.name.empty(); });
  return axes;
}

std::optional<std::string> NamedGeometry::stage_axis() const {
  const std::string& axis = scheme_.stage_axis;
  return grid_with({axis}) != nullptr ? std::optional(axis) : std::nullopt;
}

Grid::Names NamedGeometry::directions() const {
  const auto names = std::views::transform(groups_, &Scheme::Group::name);
  return {names.begin(), names.end()};
}

Ranks NamedGeometry::along(const Grid::Names& directions, int point) const {
  Grid::Names axes;
  for (const std::string& name : directions) {
    const auto group = std::ranges::find(groups_, name, &Scheme::Group::name);
    if (group == groups_.end()) {
      throw ArgumentError(
          fmt::format("there is no axis {}; {}", quote(name), suggest(name, this->directions())));
    }
    std::ranges::copy(group->axes, std::back_inserter(axes));
  }
  if (const Grid* grid = grid_with(axes)) return grid->along(axes, point);
  throw ArgumentError(fmt::format("the axes [{}] lie in no one grid of this mesh, which is {}",
                                  fmt::join(directions, ", "), describe()));
}

Ranks NamedGeometry::line(const std::string& coordinate, int point) const {
  const Grid* grid = coordinate.empty() ? nullptr : grid_with({coordinate});
  return grid != nullptr ? grid->along({coordinate}, point) : along({coordinate}, point);
}

std::vector<GroupRule> NamedGeometry::groups(const std::shared_ptr<const Mesh>& mesh) const {
  std::vector<GroupRule> rules;
  for (const Scheme::Group& group : groups_) {
    const auto members = [mesh, axes = Grid::Names{group.name}](GlobalRank rank) {
      return mesh->along(axes, rank);
    };
    rules.push_back({.name = group.name, .members = members, .same_as = group.same_as});
  }
  return rules;
}

std::string NamedGeometry::describe() const {
  std::string text = multiplied(scheme_.axes) + ", fastest first";
  if (preset_) text += ", as in " + *preset_;
  for (const auto& [whole, parts] : scheme_.cuts)
    text += fmt::format("\n{} = {}", fmt::join(whole, " x "), multiplied(parts));
  return text;
}

std::map<std::string, std::string> NamedGeometry::settings() const {
  std::map<std::string, std::string> settings = {{"axes", multiplied(scheme_.axes)}};
  if (preset_) settings["preset"] = *preset_;
  for (const auto& [whole, parts] : scheme_.cuts) {
    for (const Factor& part : parts) {
      if (!part.name.empty()) settings[part.name] = "part of " + multiplied(parts);
    }
  }
  for (const Scheme::Group& group : scheme_.groups)
    settings[group.name] = fmt::format("along {}", group.axes);
  return settings;
}

const Grid* NamedGeometry::grid_with(const Grid::Names& axes) const {
  const auto found = std::ranges::find_if(grids_, [&](const Grid& grid) {
    return std::ranges::all_of(axes, [&](const std::string& axis) {
      return std::ranges::count(grid.axes(), axis, &Grid::Axis::name) > 0;
    });
  });
  return found == grids_.end() ? nullptr : &*found;
}

}  // namespace rankmesh::detail
