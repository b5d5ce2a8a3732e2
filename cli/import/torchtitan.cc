#include "rankmesh/cli/import/torchtitan.h"

#include <algorithm>
#include <array>

#include "rankmesh/topology/presets/registry.h"
#include "rankmesh/topology/spec/field.h"

namespace rankmesh::cli {
namespace {

/// Before 0.1, the degrees were in the last two.
constexpr std::array kTitanSections = {"parallelism", "training", "experimental"};

std::vector<ForeignConfig::Argument> degrees_called(const ForeignConfig& config,
                                                    const std::string& name) {
  std::vector<ForeignConfig::Argument> found;
  for (const char* section : kTitanSections)
    std::ranges::move(config.at(path_of(section, name)), std::back_inserter(found));
  return found;
}

std::string degree_of(const ForeignConfig::Argument& argument, const detail::Preset::Key& key) {
  Spec unused;
  const detail::Field field = argument.field(unused);
  const bool is_auto = key.kind == detail::Preset::Key::Kind::kSizeOrAuto && field.is_auto();
  return is_auto ? "auto" : std::to_string(field.integer(1));
}

}  // namespace

std::optional<ImportedLayout> import_torchtitan(const ForeignConfig& config) {
  const detail::Preset& preset =
      *std::ranges::find(detail::presets(), "torchtitan", &detail::Preset::name);
  ImportedLayout layout{.mesh = {"preset: " + preset.name}};
  std::vector<std::string> unread = config.paths();
  for (const detail::Preset::Key& key : preset.keys) {
    const std::string& name = key.synonyms.front();
    for (const char* section : kTitanSections) std::erase(unread, path_of(section, name));
    const auto given = degrees_called(config, name);
    if (given.empty()) continue;
    const std::string degree = degree_of(given.front(), key);
    if (degree_of(given.back(), key) != degree)
      given.back().refuse("is given twice, with two values", "keep one");
    layout.add(layout.mesh, fmt::format("{}: {}", key.name, degree), given.front());
  }
  if (layout.notes.empty()) return std::nullopt;

  for (const ForeignConfig::Argument& recipe : config.at("config"))
    recipe.refuse("names Python code, which may set degrees and which rankmesh does not run",
                  "give every degree as a flag, and leave it out");
  for (const std::string& path : unread) {
    if (!path.ends_with("_degree") && !path.ends_with("parallel_size")) continue;
    for (const ForeignConfig::Argument& argument : config.at(path)) {
      if (argument.text != "1")
        argument.refuse("is no degree of torchtitan's that rankmesh knows in that section",
                        "check its spelling and its place, or write the spec by hand");
    }
  }
  return layout;
}

}  // namespace rankmesh::cli
