#include "rankmesh/topology/presets/preset.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::detail {

Factor PresetValues::size(const std::string& key) const {
  return find(key) == PresetSpec::kAuto ? auto_axis(key)
                                        : factor_at(spec_, "mesh." + key, find(key));
}

Factor PresetValues::size_or_auto(const std::string& key) const {
  return has(key) ? size(key) : auto_axis(key);
}

bool PresetValues::flag(const std::string& key, bool otherwise) const {
  return has(key) ? find(key) != 0 : otherwise;
}

void PresetValues::require(bool holds, const Factor& blamed, const std::string& needs,
                           const std::string& fix) const {
  if (holds) return;
  throw SpecError(spec_.where(blamed.path),
                  fmt::format("{} needs {}", spec_.mesh.preset.value().name, needs), fix);
}

std::optional<int> PresetValues::find(const std::string& key) const {
  const auto& values = spec_.mesh.preset.value().values;
  const auto found = values.find(key);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> preset_names() {
  return names_of(presets());
}

// The reader has already checked the name and the keys, but a spec that was built in code has not
// been through the reader.
GridDefinition grids_from_preset(const Spec& spec) {
  const auto& [name, values] = spec.mesh.preset.value();
  const auto preset = std::ranges::find(presets(), name, &Preset::name);
  if (preset == presets().end()) {
    throw SpecError(spec.where("mesh.preset"), "there is no preset " + quote(name),
                    suggest(name, preset_names()));
  }
  for (const auto& [key, value] : values) {
    const auto known = std::ranges::find(preset->keys, key, &Preset::Key::name);
    if (known == preset->keys.end()) {
      throw SpecError(spec.where("mesh"), fmt::format("{} has no key {}", name, quote(key)),
                      suggest(key, names_of(preset->keys)));
    }
    if (known->kind == Preset::Key::Kind::kSize) factor_at(spec, "mesh." + key, value);
  }
  return preset->define_grids(PresetValues(spec));
}

}  // namespace rankmesh::detail
