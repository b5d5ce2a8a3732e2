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

/// Returns the view of a staging buffer that holds the piece.
at::Tensor view_in(const at::Tensor& buffer, const Staged& staged);

// These copy pieces from their shards into the buffer, and from the buffer into their shards. They
// cast, and copy between devices, where necessary.
void pack(const ShardList& shards, const std::vector<Staged>& pieces, const at::Tensor& buffer);
void unpack(const ShardList& shards, const std::vector<Staged>& pieces, const at::Tensor& buffer);

}  // namespace rankmesh::detail::reshard
