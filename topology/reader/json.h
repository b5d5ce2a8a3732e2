#pragma once

#include <string>
#include <string_view>

#include <yaml-cpp/eventhandler.h>

namespace rankmesh::detail {

/// `text` with each surrogate pair, which JSON writers make of a character such as an emoji, as the
/// one escape that YAML has for it.
std::string with_yaml_escapes(std::string_view text);

bool is_json(std::string_view text);

/// Gives `handler` the events that a YAML parser would for `text`, of which is_json() is true.
void parse_json(std::string_view text, YAML::EventHandler& handler);

}  // namespace rankmesh::detail
