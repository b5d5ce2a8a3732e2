#include "rankmesh/control/handshake.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

struct Greeting {
  std::array<char, 8> magic = {'r', 'a', 'n', 'k', 'm', 'e', 's', 'h'};
  std::uint32_t version = 2;  ///< Covers everything that follows on the connection.
  std::int32_t rank = 0;
  std::uint64_t job = 0;
  std::array<char, 16> challenge{};
};

}  // namespace

Handshake::Handshake(Identity self, std::optional<int> dialed)
    : self_(std::move(self)), dialed_(dialed), wanted_(sizeof(Greeting)) {
  Greeting greeting{.rank = self_.rank, .job = self_.job};
  std::ranges::copy(random_bytes(greeting.challenge.size()), greeting.challenge.begin());
  if (!dialed_) wanted_ += kDigestBytes;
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
  wanted_ = kDigestBytes;
  return own_ + proof(true);
}

std::string Handshake::proof(bool of_dialer) const {
  return hmac(self_.secret,
              (of_dialer ? "dialer" : "acceptor") + (dialed_ ? own_ + theirs_ : theirs_ + own_));
}

void Handshake::check_proof(std::string_view given) const {
  if (!digests_match(given, proof(!dialed_))) throw PeerError("it does not know this job's secret");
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

}  // namespace rankmesh::detail
