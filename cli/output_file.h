#pragma once

#include <filesystem>
#include <string_view>

namespace rankmesh::cli {

/// Replaces the file's contents. Throws Error if it cannot.
void write_file(const std::filesystem::path& file, std::string_view text);

/// Writes a page whose JSON data goes in a script element, between the page's two halves.
void write_page_with_data(const std::filesystem::path& file, std::string_view before,
                          std::string_view json, std::string_view after);

}  // namespace rankmesh::cli
