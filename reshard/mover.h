#pragma once

#include <array>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/reshard/geometry/routes.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// The least `buffer_bytes`, for each member of the group.
inline constexpr std::int64_t kLeastBufferBytes = 256;

/// The fewest rounds in which a member keeps within `buffer_bytes`.
std::int64_t rounds_needed(const Routes& routes, std::int64_t buffer_bytes);

/// For each direction, those of the two rounds that are under way at a time: one is packed, or
/// unpacked, while the other travels. Each is made when it is first needed.
struct Buffers {
  using Pair = std::array<at::Tensor, 2>;

  at::Device device;
  Pair out;
  Pair in;
};

/// Carries out the part of member `self`. The transfers that it starts are on the buffers' device.
void move_all(const Routes& routes, Rounds rounds, int self, const ShardList& sources,
              const ShardList& targets, Buffers& buffers, const StartTransfers& start);

}  // namespace rankmesh::detail::reshard
