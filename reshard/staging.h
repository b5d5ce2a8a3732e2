#pragma once

#include <cstdint>

#include "rankmesh/reshard/geometry/pieces.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// A piece of a shard, and the byte of a buffer at which it lies in row-major order.
struct Staged {
  Piece piece;
  std::int64_t at;
};

// They cast, and cross devices, where need be.

void pack(const ShardList& shards, const Staged& staged, const at::Tensor& buffer);
void unpack(const ShardList& shards, const Staged& staged, const at::Tensor& buffer);

}  // namespace rankmesh::detail::reshard
