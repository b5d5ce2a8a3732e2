#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankmesh::detail {

/// What a value in a spec looks like. The JSON Schema is written from it.
struct ValueType {
  enum class Kind : std::uint8_t {
    kInteger,   ///< from `least` on
    kConstant,  ///< `least` itself
    kSizeOrAuto,
    kBoolean,
    kText,
    kDuration,
    kMinutes,        ///< a duration, or a bare number
    kChoice,         ///< of `words`
    kList,           ///< of `parts[0]`, which may be spelled as one text
    kBracketedList,  ///< which may not
    kSection,        ///< a map, whose keys are its `parts`
    kEntries,        ///< a map from the user's names to `parts[0]`
    kAnyOf,          ///< its `parts`; without any, only null
  };

  Kind kind;
  int least = 0;
  std::vector<std::string> words;
  std::vector<ValueType> parts;

  // As a part of a section.
  std::vector<std::string> spellings;
  bool is_required = false;
};

/// What parse_spec reads, from the same tables.
ValueType spec_value_type();

}  // namespace rankmesh::detail
