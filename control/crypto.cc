#include "rankmesh/control/crypto.h"

#include <sodium.h>

#include <span>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

static_assert(kKeyBytes == crypto_secretbox_KEYBYTES);
static_assert(kKeyBytes == crypto_kx_SESSIONKEYBYTES);
static_assert(kDigestBytes == crypto_auth_hmacsha256_BYTES);

constexpr std::size_t kNonceBytes = crypto_secretbox_NONCEBYTES;
constexpr std::size_t kAddedBytes = kNonceBytes + crypto_secretbox_MACBYTES;

const unsigned char* in(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

unsigned char* out(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

}  // namespace

std::string random_bytes(std::size_t count) {
  if (sodium_init() < 0) throw SetupError("libsodium has no source of random numbers");
  std::string bytes(count, 0);
  randombytes_buf(bytes.data(), count);
  return bytes;
}

std::string random_text() {
  const std::string key = random_bytes(kKeyBytes);
  return fmt::format("{:02x}", fmt::join(std::span(in(key), key.size()), ""));
}

std::string hmac(std::string_view secret, std::string_view text) {
  crypto_auth_hmacsha256_state state;
  std::string digest(kDigestBytes, 0);
  crypto_auth_hmacsha256_init(&state, in(secret), secret.size());
  crypto_auth_hmacsha256_update(&state, in(text), text.size());
  crypto_auth_hmacsha256_final(&state, out(digest));
  return digest;
}

bool digests_match(std::string_view first, std::string_view second) {
  return first.size() == second.size() && sodium_memcmp(in(first), in(second), first.size()) == 0;
}

std::string fingerprint_of(std::string_view secret) {
  const std::string digest = hmac(secret, "fingerprint");
  return fmt::format("{:02x}", fmt::join(std::span(in(digest), 3), ""));
}

// A ciphertext begins with its nonce.
std::string encrypt(std::string_view key, std::string_view text) {
  std::string result = random_bytes(kNonceBytes);
  result.resize(kAddedBytes + text.size());
  crypto_secretbox_easy(out(result) + kNonceBytes, in(text), text.size(), in(result), in(key));
  return result;
}

std::optional<std::string> decrypt(std::string_view key, std::string_view ciphertext) {
  if (ciphertext.size() < kAddedBytes) return std::nullopt;
  std::string text(ciphertext.size() - kAddedBytes, 0);
  const std::string_view box = ciphertext.substr(kNonceBytes);
  if (crypto_secretbox_open_easy(out(text), in(box), box.size(), in(ciphertext), in(key)) != 0)
    return std::nullopt;
  return text;
}

KeyExchange::KeyExchange()
    : public_key_(crypto_kx_PUBLICKEYBYTES, 0), private_key_(crypto_kx_SECRETKEYBYTES, 0) {
  crypto_kx_seed_keypair(out(public_key_), out(private_key_),
                         in(random_bytes(crypto_kx_SEEDBYTES)));
}

std::string KeyExchange::key_for_sending_to(const std::string& receiver) const {
  return shared_key(receiver, /*is_sender=*/true);
}

std::string KeyExchange::key_for_receiving_from(const std::string& sender) const {
  return shared_key(sender, /*is_sender=*/false);
}

std::string KeyExchange::shared_key(const std::string& theirs, bool is_sender) const {
  const auto derive = is_sender ? crypto_kx_server_session_keys : crypto_kx_client_session_keys;
  std::string receiving(kKeyBytes, 0);
  std::string sending(kKeyBytes, 0);
  if (theirs.size() != public_key_.size() ||
      derive(out(receiving), out(sending), in(public_key_), in(private_key_), in(theirs)) != 0)
    throw SetupError("the ranks cannot agree on a secret: a public key in the store is not valid");
  return is_sender ? sending : receiving;
}

}  // namespace rankmesh::detail
