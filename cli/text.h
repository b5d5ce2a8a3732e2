#pragma once

#include <string>
#include <string_view>

namespace rankmesh::cli {

inline std::string replaced(std::string_view text, char character, std::string_view with) {
  std::string result;
  for (const char each : text) each == character ? result += with : result += each;
  return result;
}

}  // namespace rankmesh::cli
