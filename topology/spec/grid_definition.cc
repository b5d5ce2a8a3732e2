#include "rankmesh/topology/spec/grid_definition.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::detail {
namespace {

using Factors = std::vector<Factor>;

Factors without_auto_axis(Factors axes) {
  std::erase_if(axes, is_auto_axis);
  return axes;
}

/// Finds the axes that have these names, in the main grid and in the cuts.
Factors axes_named(const GridDefinition& definition, const Grid::Names& names) {
  Factors all = definition.axes;
  for (const GridDefinition::Cut& cut : definition.cuts)
    std::ranges::copy(cut.parts, std::back_inserter(all));
  std::erase_if(all, [&](const Factor& axis) { return std::ranges::count(names, axis.name) == 0; });
  return all;
}

/// Chooses a world size where none is given. The auto axis gets the smallest size that its cuts
/// allow.
Factor smallest_world(const GridDefinition& definition, const Spec& spec, bool is_named) {
  const auto open = std::ranges::find_if(definition.axes, is_auto_axis);
  std::int64_t rest = 1;
  for (const auto& [whole, parts] : definition.cuts) {
    if (open == definition.axes.end() || std::ranges::count(whole, open->name) == 0) continue;
    const int needed = Product(parts).value();
    rest =
        std::lcm(rest, needed / std::gcd(needed, Product(axes_named(definition, whole)).value()));
  }
  const Product axes(definition.axes);
  if (rest * axes.value() > kMaxWorldSize) {
    throw SpecError(spec.where(axes.factor_to_blame(1).path),
                    fmt::format("the mesh needs more than the limit of {} ranks", kMaxWorldSize),
                    "use smaller sizes");
  }
  return {is_named ? "size" : "world_size", static_cast<int>(rest * axes.value()),
          open == definition.axes.end() ? axes.names() : "the smallest that fits"};
}

/// Sizes the auto axis so that `axes` multiply to `whole`, or throws SpecError. The error shows
/// `whole` as `text`, and calls it `whole_name`.
void fill(Factors& axes, int whole, const std::string& text, const Spec& spec,
          const std::string& whole_name) {
  const auto open = std::ranges::find_if(axes, is_auto_axis);
  const Product others(without_auto_axis(axes));
  if (open == axes.end() ? whole == others.value() : whole % others.value() == 0) {
    if (open != axes.end()) open->value = whole / others.value();
    return;
  }
  const Factor& blamed = others.factor_to_blame(whole);
  if (open == axes.end()) {
    throw SpecError(spec.where(blamed.path),
                    fmt::format("the axes do not fit: {}, which is not {}", others.text(), text),
                    fmt::format("choose sizes that multiply to {}, or use {} ranks", whole,
                                std::min(others.value(), kMaxWorldSize)));
  }
  const std::optional<int> fitting = others.largest_fitting_value(blamed, whole);
  throw SpecError(
      spec.where(blamed.path),
      fmt::format("the axes do not fit: {}, which does not divide {}", others.text(), text),
      (fitting ? fmt::format("set `{}: {}`", blamed.name, *fitting)
               : fmt::format("choose sizes whose product divides {}", whole)) +
          fmt::format(", or make {} a multiple of {}", whole_name,
                      std::min(others.value(), kMaxWorldSize)));
}

}  // namespace

GridDefinition grids_from_axes(const Spec& spec) {
  if (spec.mesh.axes.size() > kMaxLevels) {
    throw SpecError(spec.where("mesh.axes"),
                    fmt::format("there are more than the limit of {} axes", kMaxLevels),
                    "leave out axes of size 1");
  }
  GridDefinition definition;
  std::set<std::string> names;
  for (const auto& [name, size] : spec.mesh.axes) {
    const std::string path = "mesh.axes." + name;
    const auto refuse = [&, quoted = quote(name)](const std::string& why, const std::string& fix) {
      throw SpecError(spec.where(path), fmt::format("axis {}: {}", quoted, why), fix);
    };
    if (const auto problem = problem_with_name(name)) refuse(*problem, "choose another name");
    if (name.find_first_not_of("0123456789") == std::string::npos)
      refuse("numbers are reserved for levels, as in hcp.0", "choose another name");
    if (name == "world" || boundary_of_group(name))
      refuse("every mesh has a group of that name", "choose another name");
    if (!names.insert(normalize(name)).second)
      refuse("another axis has that name", "name each axis once");
    if (!size && std::ranges::any_of(definition.axes, is_auto_axis))
      refuse("only one axis can be auto", "give the others as numbers");
    definition.axes.push_back(size ? factor_at(spec, path, size) : auto_axis(name));
  }
  return definition;
}

void resolve_axis_sizes(GridDefinition& definition, const Spec& spec,
                        std::optional<int> launched_world_size, bool is_named) {
  // An entry of `meshes` extends to the end of the world only if it has an auto axis.
  if (is_named && std::ranges::none_of(definition.axes, is_auto_axis)) launched_world_size.reset();
  const std::optional<Factor> known = known_world(spec, launched_world_size, is_named);
  const Factor world = known ? *known : smallest_world(definition, spec, is_named);
  fill(definition.axes, world.value, world.text(), spec, "the number of ranks");
  for (auto& [names, parts] : definition.cuts) {
    const Product whole(axes_named(definition, names));
    fill(parts, whole.value(), whole.text(), spec, whole.names());
  }
}

}  // namespace rankmesh::detail
