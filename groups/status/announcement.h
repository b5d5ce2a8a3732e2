#pragma once

#include <string>

#include "rankmesh/control/address_book.h"

namespace rankmesh::detail {

/// Only a rank knows the job's address for sure, so `launch` sets this variable to have rank 0
/// announce it.
inline constexpr const char* kAnnounceVariable = "RANKMESH_ANNOUNCE";

/// Prints the command that asks the job at this store for its status.
void announce(const Address& store);

/// One word for a POSIX shell.
std::string shell_word(const std::string& word);

}  // namespace rankmesh::detail
