#pragma once

#include <filesystem>
#include <string>

#include "rankmesh/control/descriptor.h"

/// Files that live in memory for as long as some process has them open, so a job that is killed
/// leaves nothing behind. The kernel lets only the same user's processes open them, through /proc.
namespace rankmesh::detail {

/// Throws SetupError.
Descriptor create_memory_file(const std::string& name);
/// Opens `link`, which is a /proc/PID/fd/N, if it leads to a memory file of that name that this
/// process may open. Otherwise the result holds no descriptor.
Descriptor open_memory_file(const std::filesystem::path& link, const std::string& name);

}  // namespace rankmesh::detail
