#pragma once

#include <string_view>

#include <yaml-cpp/eventhandler.h>

namespace rankmesh::detail {

bool is_json(std::string_view text);

/// Gives `handler` the events that a YAML parser would for `text`, of which is_json() is true.
void parse_json(std::string_view text, YAML::EventHandler& handler);

}  // namespace rankmesh::detail
