#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

/// Wraps the parts of libsodium that rankmesh needs. Keys, digests and ciphertexts are strings of
/// bytes. Any thread may call these functions.
namespace rankmesh::detail {

inline constexpr std::size_t kKeyBytes = 32;
inline constexpr std::size_t kDigestBytes = 32;

/// Returns bytes that are fit for use as a key. Throws SetupError if the system has no source of
/// them.
std::string random_bytes(std::size_t count);
/// Returns a random key in hexadecimal, so that it can be put in an environment variable.
std::string random_text();
/// Returns the HMAC-SHA256 of `text`.
std::string hmac(std::string_view secret, std::string_view text);
/// Compares two digests in a time that does not depend on where they differ.
bool digests_match(std::string_view first, std::string_view second);
/// Returns a few digits that tell secrets apart, so that ranks can compare their secrets without
/// revealing them.
std::string fingerprint_of(std::string_view secret);

/// Encrypts and authenticates `text`. The key must be kKeyBytes long.
std::string encrypt(std::string_view key, std::string_view text);
/// Returns the original text, or nothing if `ciphertext` was not made with this key.
std::optional<std::string> decrypt(std::string_view key, std::string_view ciphertext);

/// One side of an X25519 key exchange. A sender and a receiver that know each other's public keys
/// derive the same key, and nobody who has seen only those public keys can.
class KeyExchange {
 public:
  KeyExchange();

  [[nodiscard]] const std::string& public_key() const { return public_key_; }
  // These two take the other side's public key, and throw SetupError if it is not valid.
  [[nodiscard]] std::string key_for_sending_to(const std::string& receiver) const;
  [[nodiscard]] std::string key_for_receiving_from(const std::string& sender) const;

 private:
  [[nodiscard]] std::string shared_key(const std::string& theirs, bool is_sender) const;

  std::string public_key_;
  std::string private_key_;
};

}  // namespace rankmesh::detail
