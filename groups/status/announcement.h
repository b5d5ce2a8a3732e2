#pragma once

#include <string>

#include "rankmesh/control/address_book.h"

namespace rankmesh::detail {

/// Returns the command that asks the job whose store is at this address.
std::string status_command(const Address& store);

/// Prints the command that asks the job, unless this process has printed it before. One process of
/// the job calls it. The port of `store` is zero if the store has none. The command for joined jobs
/// is printed only if the process has printed none for a job of its own.
void announce(const Address& store, bool is_joint);

/// Quotes `word`, if necessary, so that a POSIX shell reads it as one word.
std::string shell_word(const std::string& word);

}  // namespace rankmesh::detail
