#pragma once

#include <filesystem>

#include "rankmesh/advisor/search.h"

namespace rankmesh::cli {

/// Writes a self-contained page that draws the step time of every candidate against its memory. It
/// opens with the breakdown of the candidate at the index `selected`.
void write_advice_page(const advisor::Request& request, const advisor::Candidates& candidates,
                       int selected, const std::filesystem::path& file);

}  // namespace rankmesh::cli
