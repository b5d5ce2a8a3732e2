#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rankmesh::detail {

/// What a process needs to prove that it belongs to a job.
struct Identity {
  std::uint64_t job = 0;  ///< A random number, which tells apart jobs that use one port in turn.
  int rank = 0;
  std::string secret;
};

/// One side of the exchange that opens every connection. It does no I/O itself, and every step has
/// a fixed length.
///
/// The accepting side sends a greeting, and the dialling side answers with its own. Each greeting
/// holds a random challenge. The dialler and then the accepting side prove that they know the job's
/// secret, by sending an HMAC of both greetings.
class Handshake {
 public:
  /// The dialling side passes the rank that it wants to reach as `dialed`. The accepting side
  /// leaves it unset.
  Handshake(Identity self, std::optional<int> dialed);

  /// Returns the bytes to send before anything has arrived.
  [[nodiscard]] std::string opening() const { return dialed_ ? "" : own_; }
  /// Returns how many bytes take() needs next, or zero once the handshake is complete.
  [[nodiscard]] std::size_t wanted() const { return wanted_; }
  /// Takes the next wanted() bytes, and returns the bytes to send in answer. Throws PeerError
  /// unless the peer is the expected rank of this job.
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
