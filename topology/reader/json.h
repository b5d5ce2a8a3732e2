#pragma once

#include <string>
#include <string_view>

#include <yaml-cpp/eventhandler.h>

namespace rankmesh::detail {

/// Rewrites each escaped surrogate pair in `text` as YAML's single escape for that character. JSON
/// writers produce such pairs for characters such as emoji.
std::string with_yaml_escapes(std::string_view text);

/// Returns whether `text` is valid JSON.
bool is_json(std::string_view text);

/// Parses `text`, for which is_json() must be true, and gives `handler` the events that a YAML
/// parser would give it.
void parse_json(std::string_view text, YAML::EventHandler& handler);

}  // namespace rankmesh::detail
