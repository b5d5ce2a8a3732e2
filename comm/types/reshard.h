#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/comm/types/pending.h"

namespace rankmesh {

/// A tensor, and the box that it fills in a larger one. It may have any strides.
struct Shard {
  /// The whole of a tensor.
  Shard(at::Tensor whole)  // NOLINT(google-explicit-constructor): `{"bias", bias}` is the point
      : tensor(std::move(whole)), global_shape(tensor.sizes().vec()), offset(global_shape.size()) {}
  /// If `tensor` has fewer dimensions than `global_shape`, it is one entry of the leading ones.
  Shard(at::Tensor tensor, Shape global_shape, Shape offset, bool padded = false)
      : tensor(std::move(tensor)),
        global_shape(std::move(global_shape)),
        offset(std::move(offset)),
        padded(padded) {}

  at::Tensor tensor;
  Shape global_shape;
  Shape offset;
  /// Of a target: `global_shape` may differ from the sources', and what lies beyond them is zeroed.
  bool padded = false;
};

/// By the name of the larger tensor, which may come more than once.
using Shards = std::multimap<std::string, Shard>;

struct ReshardOptions {
  /// The most that the plan's buffers take on this rank. It keeps those on the CPU between runs.
  std::int64_t buffer_bytes = 256 << 20;
  std::optional<Duration> timeout;  ///< of planning
  /// Makes it an error if no target names one of the sources. One member's choice holds for all.
  bool strict = false;
};

/// What Group::plan_reshard gives. It keeps its tensors alive, and copies of it are the same plan.
class ReshardPlan {
 public:
  /// Fills the targets with what the sources hold now. Every member calls it, as a collective of
  /// the group, and on a GPU too it blocks until this rank's part is done.
  ///
  /// A tensor with other storage than at planning is followed. If one cannot be, nothing is
  /// written, and every member gets the same MismatchError. The same happens if the first run
  /// finds, by checksum, that sources differ where they overlap or fill one tied target.
  void run(const CallOptions& options = {}) const;
  /// With CUDA tensors it blocks until every member has called it, and works on a stream of its
  /// own.
  Pending<void> run_async(const CallOptions& options = {}) const;

  /// The names of all members' sources that no member's target names, in alphabetical order.
  [[nodiscard]] std::vector<std::string> unused_sources() const;

  // By this rank, in one run.

  [[nodiscard]] std::int64_t bytes_received() const;
  [[nodiscard]] std::int64_t bytes_sent() const;
  /// From its own sources to its own targets.
  [[nodiscard]] std::int64_t bytes_copied() const;

 private:
  friend class Group;
  struct State;

  explicit ReshardPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace rankmesh
