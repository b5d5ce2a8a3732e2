#pragma once

#include <filesystem>

#include "rankmesh/comm/runtime/recorder.h"

namespace rankmesh::detail {

/// Replaces FOLDER/rankN.json with the flight recorder's dump. It reports a failure, and throws
/// none.
void dump_into(const std::filesystem::path& folder, GlobalRank rank, const Recorder& recorder);

}  // namespace rankmesh::detail
