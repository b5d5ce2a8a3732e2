#pragma once

#include <filesystem>
#include <optional>

#include <nlohmann/json_fwd.hpp>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

inline constexpr int kMaxDrawnRanks = 1 << 17;

/// Writes one self-contained page that draws the plan, with `selected` selected.
void write_plan_page(const Plan& plan, std::optional<GlobalRank> selected,
                     const std::filesystem::path& file);

/// The page on which its script draws `data`.
void write_page(const nlohmann::json& data, const std::filesystem::path& file);

}  // namespace rankmesh::cli
