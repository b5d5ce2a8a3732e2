#pragma once

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/backends/ipc/staging.h"
#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail::ipc {

/// Enqueues collectives among processes on one GPU. They work in *rounds*: the members copy their
/// data into one half of the staging memory, wait for each other, and then read what they need. A
/// half is free again two rounds later, because each member has read it before it joins the round
/// in between.
class Collectives {
 public:
  explicit Collectives(Staging& staging) : staging_(staging) {}

  /// Enqueues a reduction, broadcast, all-gather or barrier on `stream`, which must be the current
  /// one.
  void enqueue(const Primitive& primitive, cudaStream_t stream);

 private:
  /// Runs a round in which `stage` enqueues this member's writes to a half. Returns that half.
  std::byte* run_round(c10::function_ref<void(std::byte* half)> stage);

  void reduce(const Primitive& primitive);
  void broadcast(const Primitive& primitive);
  void all_gather(const Primitive& primitive);

  Staging& staging_;
  std::uint64_t rounds_ = 0;
  cudaStream_t stream_ = nullptr;
};

/// Calls `step(offset, count)` for consecutive parts of `total` items, each of at most `most`. It
/// calls it once even if there are none.
void in_parts(std::int64_t total, std::int64_t most,
              c10::function_ref<void(std::int64_t offset, std::int64_t count)> step);

}  // namespace rankmesh::detail::ipc
