#pragma once

#include <span>
#include <vector>

#include "rankmesh/comm/backends/ipc/staging.h"
#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail::ipc {

/// Enqueues sends and receives among processes on one GPU. A message passes through the ring of its
/// sender and receiver, in *steps* that end where the message or the ring ends.
class Transfers {
 public:
  explicit Transfers(Staging& staging) : staging_(staging), routes_(2UL * staging.size()) {}
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers();

  /// Enqueues the transfers, so that `stream` waits for all of them. One stream is enough if every
  /// peer passes its matching transfers to one call too. Otherwise they must be `independent`,
  /// which gives each route a stream of its own.
  void enqueue(std::span<const Primitive> transfers, bool independent, cudaStream_t stream);

 private:
  /// One direction between this member and a peer.
  struct Route {
    std::uint64_t position = 0;  ///< How many units have passed through the ring.
    cudaStream_t own_stream = nullptr;
    // These describe what is left to enqueue in the current call.
    std::vector<const Primitive*> messages;
    std::size_t next = 0;
    std::size_t offset = 0;
  };

  void enqueue_step(Route& route, cudaStream_t stream);
  void make_wait(cudaStream_t waiting, cudaStream_t awaited);

  Staging& staging_;
  std::vector<Route> routes_;  // The sends to each member come first, and then the receives.
  cudaEvent_t event_ = nullptr;
};

/// Returns whether the primitive is a transfer, or one that append_transfers() breaks into them.
bool consists_of_transfers(const Primitive& primitive);

/// Appends the sends and receives that member `rank` of `size` makes for such a primitive.
void append_transfers(const Primitive& primitive, int rank, int size,
                      std::vector<Primitive>& transfers);

/// Enqueues a copy for each send that member `rank` makes to itself, and removes both its ends.
void copy_own_transfers(std::vector<Primitive>& transfers, int rank, cudaStream_t stream);

}  // namespace rankmesh::detail::ipc
