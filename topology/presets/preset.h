#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/spec.h"
#include "rankmesh/topology/spec/grid_definition.h"

namespace rankmesh::detail {

/// Gives a preset the values that a spec has for its keys. Each size is returned as an axis that is
/// named after its key.
class PresetValues {
 public:
  explicit PresetValues(const Spec& spec) : spec_(spec) {}

  [[nodiscard]] bool has(const std::string& key) const { return find(key).has_value(); }
  /// Returns the size for `key`, which is 1 if the spec leaves it out.
  [[nodiscard]] Factor size(const std::string& key) const;
  /// Returns the size for `key`, which is an auto_axis() if the spec leaves it out.
  [[nodiscard]] Factor size_or_auto(const std::string& key) const;
  /// Returns the flag `key`, or `otherwise` if the spec leaves it out.
  [[nodiscard]] bool flag(const std::string& key, bool otherwise = false) const;

  /// Checks one of the framework's own rules for its sizes. Unless it `holds`, throws a SpecError
  /// that points at `blamed`. `needs` completes the sentence "FRAMEWORK needs …".
  void require(bool holds, const Factor& blamed, const std::string& needs,
               const std::string& fix) const;

 private:
  [[nodiscard]] std::optional<int> find(const std::string& key) const;

  const Spec& spec_;
};

/// Describes how another framework arranges its ranks. Each preset has a file in this folder, and
/// is listed in registry.h.
struct Preset {
  struct Key {
    enum class Kind : std::uint8_t { kSize, kSizeOrAuto, kFlag };

    std::string name;
    std::vector<std::string> synonyms;  ///< other names for it, in the framework's code or flags
    Kind kind = Kind::kSize;
  };

  std::string name;
  std::vector<Key> keys;
  /// Turns the values into axes and groups. Throws SpecError for sizes that the framework refuses.
  GridDefinition (*define_grids)(const PresetValues& given);
  /// Advice for keys that the framework's users may try but the preset does not have, by key.
  std::map<std::string, std::string> advice;
};

/// Returns the values that `mesh.preset` can have.
std::vector<std::string> preset_names();

/// Returns the definition that `mesh.preset` gives. Throws SpecError if the preset or one of its
/// keys is unknown, or if the framework would refuse the sizes.
GridDefinition grids_from_preset(const Spec& spec);

}  // namespace rankmesh::detail
