#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "rankmesh/comm/backends/shm/members.h"
#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail::shm {

/// Sends and receives, through a lane of cells from each member to each other. A receiver first
/// says that it is ready for a tag, and only then is data sent, so no message blocks another's way.
/// There is no thread: whoever waits for one transfer moves all of them on. Thread-safe.
class Transfers {
 public:
  static std::size_t bytes_for(int size) { return ring_stride(size) * size * size; }
  Transfers(const Members& members, std::byte* memory) : members_(members), memory_(memory) {}

  /// The work must not outlive this.
  std::unique_ptr<Work> start(const Primitive& primitive);
  /// Once this member has left. From then on no tensor is touched.
  void drop_all();

 private:
  static constexpr std::size_t kCells = 4;

  struct RingBuffer;
  struct Cell;
  struct Transfer;
  class Wait;
  using Queue = std::list<std::shared_ptr<Transfer>>;

  /// What is unfinished between this member and one other.
  struct PeerQueues {
    Queue sends;
    Queue receives;
    std::deque<int> unannounced;  ///< the tags of receives that the peer does not know of yet
    std::multiset<int> expected;  ///< the tags for which the peer is ready
  };

  static std::size_t cell_bytes(int size);
  static std::size_t ring_stride(int size);
  [[nodiscard]] RingBuffer& ring_buffer(int from, int to) const;
  [[nodiscard]] Cell& cell(RingBuffer& ring, std::uint64_t number) const;

  /// These return whether anything moved.
  bool advance_all();
  bool advance(int peer, PeerQueues& queues);
  bool take_cell(int peer, PeerQueues& queues);
  bool fill_cell(int peer, PeerQueues& queues);

  const Members& members_;
  std::byte* memory_;
  std::mutex mutex_;
  std::map<int, PeerQueues> queues_;  // by peer
};

}  // namespace rankmesh::detail::shm
