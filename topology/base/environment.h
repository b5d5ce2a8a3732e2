#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace rankmesh::detail {

/// Returns the value of an environment variable, or nothing if it is unset or empty.
inline std::optional<std::string> process_environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

}  // namespace rankmesh::detail
