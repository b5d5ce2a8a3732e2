#pragma once

#include <filesystem>
#include <optional>

#include <nlohmann/json_fwd.hpp>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

inline constexpr int kMaxDrawnRanks = 1 << 17;

/// Writes a self-contained HTML page that draws the plan, and opens with the rank `selected`
/// highlighted. Throws ArgumentError if the plan has more than kMaxDrawnRanks ranks, or if `file`
/// is the spec itself.
void write_plan_page(const Plan& plan, std::optional<GlobalRank> selected,
                     const std::filesystem::path& file);

/// Writes the same page with `data` for its script to draw. Throws Error if the file cannot be
/// written.
void write_page(const nlohmann::json& data, const std::filesystem::path& file);

}  // namespace rankmesh::cli
