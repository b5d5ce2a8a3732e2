#pragma once

#include <string>
#include <string_view>

#include "rankmesh/topology/reader/document.h"

namespace rankmesh::cli {

/// As detail::parse_document, for TOML of up to 64 KiB. Throws SpecError.
detail::Node::Ptr parse_toml(std::string_view text, const std::string& file);

}  // namespace rankmesh::cli
