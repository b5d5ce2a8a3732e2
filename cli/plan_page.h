#pragma once

#include <filesystem>
#include <optional>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

inline constexpr int kMaxDrawnRanks = 1 << 17;

/// Writes one self-contained page that draws the plan, with `selected` selected.
void write_plan_page(const Plan& plan, std::optional<GlobalRank> selected,
                     const std::filesystem::path& file);

}  // namespace rankmesh::cli
