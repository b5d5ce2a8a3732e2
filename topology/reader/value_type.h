#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankmesh::detail {

/// Describes which values a key of a spec accepts. The JSON Schema is generated from it.
struct ValueType {
  enum class Kind : std::uint8_t {
    kInteger,   ///< an integer of at least `least`
    kConstant,  ///< exactly `least`
    kSizeOrAuto,
    kBoolean,
    kText,
    kDuration,
    kMinutes,        ///< a duration, or a number of minutes without a unit
    kChoice,         ///< one of `words`
    kList,           ///< a list of `parts[0]`, which may also be written as one string
    kBracketedList,  ///< a list of `parts[0]` that must be written as a list
    kSection,        ///< a map whose keys are described by `parts`
    kEntries,        ///< a map from names that the user chooses to `parts[0]`
    kAnyOf,          ///< any of `parts`, or only null if there are none
  };

  Kind kind;
  int least = 0;
  std::vector<std::string> words;
  std::vector<ValueType> parts;

  // These two describe the key, if this is one of the `parts` of a section.
  std::vector<std::string> spellings;
  bool is_required = false;
};

/// Returns the type of a whole spec. It comes from the same tables of keys that parse_spec() uses.
ValueType spec_value_type();

}  // namespace rankmesh::detail
