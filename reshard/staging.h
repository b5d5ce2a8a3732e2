#pragma once

#include <cstdint>

#include "rankmesh/reshard/geometry/pieces.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// A piece of a shard, and the byte offset in a staging buffer at which its values lie in row-major
/// order.
struct Staged {
  Piece piece;
  std::int64_t at;
};

// These copy a piece from its shard into the buffer, and from the buffer into its shard. They cast,
// and copy between devices, where necessary.

void pack(const ShardList& shards, const Staged& staged, const at::Tensor& buffer);
void unpack(const ShardList& shards, const Staged& staged, const at::Tensor& buffer);

}  // namespace rankmesh::detail::reshard
