#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace simgpu {

/// Collectives and transfers have connections of their own, as in NCCL.
enum class Lane : std::uint8_t { kCollectives, kTransfers };

/// One direction between this rank and a peer.
struct Channel {
  int peer;
  Lane lane;
  bool outgoing;

  auto operator<=>(const Channel&) const = default;
};

/// Leaves only once the other end has reached a message of its own, with the same label. If that
/// one has another size, what is missing is made up and the rest is dropped.
struct Message {
  using Label = std::array<char, 56>;

  Channel channel;
  Label label{};
  std::span<std::byte> bytes;
};

/// Local sockets between every two members of a communicator.
class Sockets {
 public:
  enum class Outcome : std::uint8_t { kDone, kInterrupted, kPeerLost };

  /// Blocks until all `size` members that know `token` have come.
  Sockets(const std::string& token, int rank, int size);
  Sockets(const Sockets&) = delete;
  Sockets& operator=(const Sockets&) = delete;
  ~Sockets();

  /// Moves all messages side by side, but those of one channel in order. Where the two ends'
  /// labels differ, it says so and hangs. Calls may overlap if their channels differ.
  Outcome move(std::span<const Message> messages) const;

  /// Ends every move() that is in progress or comes later.
  void interrupt() const;
  void wait_for_interrupt() const;

  /// Each member's `mine`, in their order. Empty if one is lost.
  template <typename T>
  std::vector<T> all_gather(const T& mine) const {
    std::vector<T> all(peers_.size(), mine);
    std::vector<Message> messages;
    for (int peer = 0; peer < std::ssize(all); ++peer) {
      if (peer == rank_) continue;
      for (const bool outgoing : {false, true}) {
        messages.push_back(
            {.channel = {peer, Lane::kCollectives, outgoing},
             .bytes = as_writable_bytes(std::span(&all[outgoing ? rank_ : peer], 1))});
      }
    }
    return move(messages) == Outcome::kDone ? all : std::vector<T>();
  }

 private:
  static int slot_of(Lane lane, bool outgoing) {
    return (lane == Lane::kTransfers ? 2 : 0) + (outgoing ? 1 : 0);
  }

  int rank_;
  std::vector<std::array<int, 4>> peers_;
  int interrupted_;
};

}  // namespace simgpu
