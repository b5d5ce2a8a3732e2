#pragma once

#include <string>

#include "rankmesh/control/address_book.h"

namespace rankmesh::detail {

/// `rankmesh launch` sets this variable to make rank 0 call announce(), because only a rank knows
/// the job's address for certain.
inline constexpr const char* kAnnounceVariable = "RANKMESH_ANNOUNCE";

/// Prints the `rankmesh status` command for the job whose store is at this address.
void announce(const Address& store);

/// Quotes `word`, if necessary, so that a POSIX shell reads it as one word.
std::string shell_word(const std::string& word);

}  // namespace rankmesh::detail
