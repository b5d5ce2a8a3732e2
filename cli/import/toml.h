#pragma once

#include <string>
#include <string_view>

#include "rankmesh/topology/reader/document.h"

namespace rankmesh::cli {

/// Parses TOML into the same tree that detail::parse_document() gives for YAML. Throws SpecError if
/// the text is invalid, or is larger than 64 KiB.
detail::Node::Ptr parse_toml(std::string_view text, const std::string& file);

}  // namespace rankmesh::cli
