#pragma once

#include <filesystem>
#include <string>

#include "rankmesh/control/descriptor.h"

/// Files that live in memory for as long as some process has them open, so a job that is killed
/// leaves nothing behind. The kernel lets only the same user's processes open them, through /proc.
namespace rankmesh::detail {

/// Creates an empty file. Throws SetupError if that fails.
Descriptor create_memory_file(const std::string& name);
/// Opens `link`, which is a path of the form /proc/PID/fd/N. The result holds no descriptor unless
/// the link leads to a memory file called `name` that this process may open.
Descriptor open_memory_file(const std::filesystem::path& link, const std::string& name);

}  // namespace rankmesh::detail
