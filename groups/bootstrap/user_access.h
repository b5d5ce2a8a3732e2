#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rankmesh/control/descriptor.h"

/// How a job's own user, and no other, learns the secret that its ranks have agreed on. Neither way
/// writes a file for the job, so a job that is killed leaves nothing behind.
namespace rankmesh::detail {

/// While the result is open, this user's processes on this host can find the secret.
Descriptor share_secret_on_host(std::uint64_t job, const std::string& secret);
/// The secret with that fingerprint, if a process of the job shares it with this one.
std::optional<std::string> find_secret_on_host(std::uint64_t job, const std::string& fingerprint);

/// Encrypts with the user's key, which is one private file in the home folder, and creates that if
/// need be. The result is empty where there can be no such file.
std::string encrypt_for_user(const std::string& secret);
/// Nothing, unless this process can read the same key.
std::optional<std::string> decrypt_as_user(const std::string& ciphertext);

}  // namespace rankmesh::detail
