#pragma once

#include <functional>

#include <nlohmann/json_fwd.hpp>

namespace simgpu {

/// What this process has used, as JSON. Tests read it through `simgpu_ledger()`.
void update_ledger(const std::function<void(nlohmann::json&)>& change);

/// Adds to one of the ledger's numbers, and keeps its highest value as "peak_NAME".
void count(const char* name, std::int64_t amount = 1);

}  // namespace simgpu
