#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

/// What rankmesh needs of libsodium. Keys, digests and ciphertexts are strings of bytes.
namespace rankmesh::detail {

inline constexpr std::size_t kKeyBytes = 32;
inline constexpr std::size_t kDigestBytes = 32;

std::string random_bytes(std::size_t count);
/// A key in hexadecimal, for an environment variable.
std::string random_text();
/// HMAC-SHA256.
std::string hmac(std::string_view secret, std::string_view text);
/// Takes the same time wherever they differ.
bool digests_match(std::string_view first, std::string_view second);
/// A few digits that tell secrets apart, for ranks to compare in the open.
std::string fingerprint_of(std::string_view secret);

/// `key` has kKeyBytes.
std::string encrypt(std::string_view key, std::string_view text);
/// Nothing, unless `ciphertext` was made with that key.
std::optional<std::string> decrypt(std::string_view key, std::string_view ciphertext);

/// One side of an X25519 key exchange. A sender and a receiver that know each other's public keys
/// derive the same key, and nobody who has seen only those public keys can.
class KeyExchange {
 public:
  KeyExchange();

  [[nodiscard]] const std::string& public_key() const { return public_key_; }
  // These throw SetupError if the argument is no public key.
  [[nodiscard]] std::string key_for_sending_to(const std::string& receiver) const;
  [[nodiscard]] std::string key_for_receiving_from(const std::string& sender) const;

 private:
  [[nodiscard]] std::string shared_key(const std::string& theirs, bool is_sender) const;

  std::string public_key_;
  std::string private_key_;
};

}  // namespace rankmesh::detail
