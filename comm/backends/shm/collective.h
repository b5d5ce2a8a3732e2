#pragma once

#include "rankmesh/comm/backends/shm/rounds.h"

namespace rankmesh::detail::shm {

/// Carries out a collective of any size, on the calling thread. Values are combined in the order of
/// Gloo's ring, so every member gets the same bits, and those that stock torch gives.
void run_collective(const Members& members, Rounds& rounds, const Primitive& primitive,
                    const Deadline& deadline);

/// At most `length` bytes from `offset` on. Past the end there are none.
inline std::span<std::byte> piece_of(std::span<std::byte> whole, std::size_t offset,
                                     std::size_t length) {
  whole = whole.subspan(std::min(offset, whole.size()));
  return whole.first(std::min(length, whole.size()));
}

}  // namespace rankmesh::detail::shm
