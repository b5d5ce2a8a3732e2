#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/spec.h"
#include "rankmesh/topology/spec/grid_definition.h"

namespace rankmesh::detail {

/// What a spec gives for a preset's keys. An axis has the name of its key.
class PresetValues {
 public:
  explicit PresetValues(const Spec& spec) : spec_(spec) {}

  [[nodiscard]] bool has(const std::string& key) const { return find(key).has_value(); }
  /// 1 if it is left out.
  [[nodiscard]] Factor size(const std::string& key) const;
  /// The rest if it is left out.
  [[nodiscard]] Factor size_or_auto(const std::string& key) const;
  [[nodiscard]] bool flag(const std::string& key, bool otherwise = false) const;

  /// For sizes that the framework refuses. The message completes "FRAMEWORK needs …".
  void require(bool holds, const Factor& blamed, const std::string& needs,
               const std::string& fix) const;

 private:
  [[nodiscard]] std::optional<int> find(const std::string& key) const;

  const Spec& spec_;
};

/// A framework's layout. Each has a file beside this one, and is named in registry.h.
struct Preset {
  struct Key {
    enum class Kind : std::uint8_t { kSize, kSizeOrAuto, kFlag };

    std::string name;
    std::vector<std::string> synonyms;  ///< in the framework's code, and as its users type them
    Kind kind = Kind::kSize;
  };

  std::string name;
  std::vector<Key> keys;
  GridDefinition (*define_grids)(const PresetValues& given);
  /// For keys that its users may try, and that it lacks.
  std::map<std::string, std::string> advice;
};

std::vector<std::string> preset_names();

/// Throws SpecError.
GridDefinition grids_from_preset(const Spec& spec);

}  // namespace rankmesh::detail
