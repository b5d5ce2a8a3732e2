#pragma once

#include "rankmesh/comm/backends/shm/rounds.h"

namespace rankmesh::detail::shm {

/// Runs a collective of any size on the calling thread, and throws as Rounds::barrier() does.
/// Values are combined in the order of Gloo's ring, so every member gets the same bits as on stock
/// torch.
void run_collective(const Members& members, Rounds& rounds, const Primitive& primitive,
                    const Deadline& deadline);

/// Returns up to `length` bytes of `whole` from `offset` on. The result is empty if `offset` is
/// past the end.
inline std::span<std::byte> piece_of(std::span<std::byte> whole, std::size_t offset,
                                     std::size_t length) {
  whole = whole.subspan(std::min(offset, whole.size()));
  return whole.first(std::min(length, whole.size()));
}

}  // namespace rankmesh::detail::shm
