#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rankmesh::detail {

struct Identity {
  std::uint64_t job = 0;  ///< drawn at the rendezvous, since a port may pass to another job
  int rank = 0;
  std::string secret;
};

/// How a connection begins, in bytes of fixed lengths. The acceptor greets, and the dialer greets
/// back. The dialer and then the acceptor prove that they know the secret, by an HMAC of both
/// greetings, which each hold a random challenge.
class Handshake {
 public:
  /// `dialed` is the rank that a dialer wants, and is unset on the acceptor.
  Handshake(Identity self, std::optional<int> dialed);

  /// What to send before anything has arrived.
  [[nodiscard]] std::string opening() const { return dialed_ ? "" : own_; }
  /// How many bytes take() needs next. None, once the peer is accepted.
  [[nodiscard]] std::size_t wanted() const { return wanted_; }
  /// Returns what to send in answer. Throws PeerError unless the peer is a rank of this job.
  std::string take(std::string_view bytes);

 private:
  [[nodiscard]] std::string proof(bool of_dialer) const;
  void check_proof(std::string_view given) const;
  void check_greeting() const;

  Identity self_;
  std::optional<int> dialed_;
  std::string own_;
  std::string theirs_;
  std::size_t wanted_;
};

}  // namespace rankmesh::detail
