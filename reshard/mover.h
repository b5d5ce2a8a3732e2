#pragma once

#include <array>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/reshard/geometry/routes.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// `buffer_bytes` must be at least this much for each member of the group.
inline constexpr std::int64_t kLeastBufferBytes = 256;

/// Returns the fewest rounds in which a member with these routes stays within `buffer_bytes`.
std::int64_t rounds_needed(const Routes& routes, std::int64_t buffer_bytes);

/// The staging buffers of a run. Each direction has two, because one round is packed or unpacked
/// while another is in transit. A buffer is allocated when it is first needed.
struct Buffers {
  using Pair = std::array<at::Tensor, 2>;

  at::Device device;
  Pair out;
  Pair in;
};

/// Carries out member `self`'s part of a plan, which fills its targets. It starts its transfers
/// with `start`, on the device of the buffers.
void move_all(const Routes& routes, Rounds rounds, int self, const ShardList& sources,
              const ShardList& targets, Buffers& buffers, const StartTransfers& start);

}  // namespace rankmesh::detail::reshard
