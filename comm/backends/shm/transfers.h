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

/// Sends and receives in shared memory. A ring buffer leads from each member to each other member.
/// A receiver first announces that it is ready for a tag, and only then is the data sent, so an
/// unwanted message never blocks the buffer.
///
/// There is no background thread: a thread that waits for one transfer advances all of them. Any
/// thread may call it.
class Transfers {
 public:
  static std::size_t bytes_for(int size) { return ring_stride(size) * size * size; }
  Transfers(const Members& members, std::byte* memory) : members_(members), memory_(memory) {}

  /// Starts a send or a receive. The result must not outlive this object. Throws as
  /// Members::require_present() does.
  std::unique_ptr<Work> start(const Primitive& primitive);
  /// Forgets all unfinished transfers, and never touches their tensors again. Call it after
  /// Members::leave().
  void drop_all();

 private:
  static constexpr std::size_t kCells = 4;

  struct RingBuffer;
  struct Cell;
  struct Transfer;
  class Wait;
  using Queue = std::list<std::shared_ptr<Transfer>>;

  /// The unfinished transfers between this member and one peer.
  struct PeerQueues {
    Queue sends;
    Queue receives;
    std::deque<int> unannounced;  ///< The tags of receives that the peer has not been told of yet.
    std::multiset<int> expected;  ///< The tags that the peer is ready to receive.
  };

  static std::size_t cell_bytes(int size);
  static std::size_t ring_stride(int size);
  [[nodiscard]] RingBuffer& ring_buffer(int from, int to) const;
  [[nodiscard]] Cell& cell(RingBuffer& ring, std::uint64_t number) const;

  /// These return whether they made any progress.
  bool advance_all();
  bool advance(int peer, PeerQueues& queues);
  bool take_cell(int peer, PeerQueues& queues);
  bool fill_cell(int peer, PeerQueues& queues);

  const Members& members_;
  std::byte* memory_;
  std::mutex mutex_;
  std::map<int, PeerQueues> queues_;  // The key is the peer.
};

}  // namespace rankmesh::detail::shm
