#include "rankmesh/control/handshake.h"

#include <sodium.h>

#include <array>
#include <cstring>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

struct Greeting {
  std::array<char, 8> magic = {'r', 'a', 'n', 'k', 'm', 'e', 's', 'h'};
  std::uint32_t version = 1;  ///< of everything that follows on the connection
  std::int32_t rank = 0;
  std::uint64_t job = 0;
  std::array<unsigned char, 16> challenge{};
};

using Digest = std::array<unsigned char, crypto_auth_hmacsha256_BYTES>;

void fill_at_random(auto& bytes) {
  if (sodium_init() < 0) throw SetupError("libsodium has no source of random numbers");
  randombytes_buf(bytes.data(), bytes.size());
}

Digest hmac(std::string_view secret, std::string_view text) {
  const auto bytes = [](std::string_view of) {
    return reinterpret_cast<const unsigned char*>(of.data());
  };
  crypto_auth_hmacsha256_state state;
  Digest digest{};
  crypto_auth_hmacsha256_init(&state, bytes(secret), secret.size());
  crypto_auth_hmacsha256_update(&state, bytes(text), text.size());
  crypto_auth_hmacsha256_final(&state, digest.data());
  return digest;
}

}  // namespace

Handshake::Handshake(Identity self, std::optional<int> dialed)
    : self_(std::move(self)), dialed_(dialed), wanted_(sizeof(Greeting)) {
  Greeting greeting{.rank = self_.rank, .job = self_.job};
  if (!self_.secret.empty()) fill_at_random(greeting.challenge);
  if (!self_.secret.empty() && !dialed_) wanted_ += sizeof(Digest);
  own_.assign(reinterpret_cast<const char*>(&greeting), sizeof(greeting));
}

std::string Handshake::take(std::string_view bytes) {
  wanted_ = 0;
  if (!theirs_.empty()) {
    check_proof(bytes);
    return "";
  }
  theirs_ = bytes.substr(0, sizeof(Greeting));
  if (!dialed_) check_proof(bytes.substr(sizeof(Greeting)));
  check_greeting();
  if (!dialed_) return proof(false);
  if (!self_.secret.empty()) wanted_ = sizeof(Digest);
  return own_ + proof(true);
}

std::string Handshake::proof(bool of_dialer) const {
  if (self_.secret.empty()) return "";
  const Digest digest = hmac(self_.secret, (of_dialer ? "dialer" : "acceptor") +
                                               (dialed_ ? own_ + theirs_ : theirs_ + own_));
  return {digest.begin(), digest.end()};
}

void Handshake::check_proof(std::string_view given) const {
  const std::string expected = proof(!dialed_);
  if (sodium_memcmp(given.data(), expected.data(), expected.size()) != 0)
    throw PeerError("it does not know this job's RANKMESH_SECRET");
}

void Handshake::check_greeting() const {
  const Greeting expected;
  Greeting given;
  std::memcpy(&given, theirs_.data(), sizeof(given));
  if (given.magic == expected.magic && given.version != expected.version)
    throw PeerError("it runs another version of rankmesh");
  if (given.magic != expected.magic || given.job != self_.job ||
      given.rank != dialed_.value_or(given.rank))
    throw PeerError("its process has ended, and another has its port");
}

std::string fingerprint_of(const std::string& secret) {
  const Digest digest = hmac(secret, "fingerprint");
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + 3, ""));
}

std::string make_secret() {
  Digest bytes{};
  fill_at_random(bytes);
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

}  // namespace rankmesh::detail
