#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/control/descriptor.h"

/// Two ways for a job's own user, and nobody else, to learn the secret that its ranks have agreed
/// on. One works on the job's hosts, and the other wherever the user's home folder is mounted.
/// Neither writes a file for the job, so a job that is killed leaves nothing behind.
namespace rankmesh::detail {

/// Lists as much of a folder as it can. In /proc, processes come and go, and those of other users
/// cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

/// Lets this user's processes on this host find the secret, for as long as the result is open.
/// Throws SetupError if that fails.
Descriptor share_secret_on_host(std::uint64_t job, const std::string& secret);
/// Returns the secret with that fingerprint, if a process of the job shares it with this one.
std::optional<std::string> find_secret_on_host(std::uint64_t job, const std::string& fingerprint);

/// Encrypts the secret with the user's key. That key is one private file in the home folder, which
/// this creates if need be. Returns an empty string if there can be no such file.
std::string encrypt_for_user(const std::string& secret);
/// Returns the secret, or nothing unless this process can read the key that encrypted it.
std::optional<std::string> decrypt_as_user(const std::string& ciphertext);

}  // namespace rankmesh::detail
