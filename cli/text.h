#pragma once

#include <string>
#include <string_view>

namespace rankmesh::cli {

/// Returns `text` with every `character` replaced by `with`.
inline std::string replaced(std::string_view text, char character, std::string_view with) {
  std::string result;
  for (const char each : text) result += each == character ? with : std::string_view(&each, 1);
  return result;
}

}  // namespace rankmesh::cli
