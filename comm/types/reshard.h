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

/// A tensor together with its position in a larger, global tensor, of which it holds a rectangular
/// part. The tensor may have any strides.
struct Shard {
  /// Describes a tensor that is not sharded, and so is the whole global tensor.
  Shard(at::Tensor whole)  // NOLINT(google-explicit-constructor): this allows `{"bias", bias}`
      : tensor(std::move(whole)), global_shape(tensor.sizes().vec()), offset(global_shape.size()) {}
  /// Describes the part of the global tensor that starts at `offset`. If `tensor` has fewer
  /// dimensions than `global_shape`, it has size 1 in the leading dimensions that it lacks.
  Shard(at::Tensor tensor, Shape global_shape, Shape offset, bool padded = false)
      : tensor(std::move(tensor)),
        global_shape(std::move(global_shape)),
        offset(std::move(offset)),
        padded(padded) {}

  at::Tensor tensor;
  Shape global_shape;
  /// The index, in each dimension of the global tensor, of the shard's first element.
  Shape offset;
  /// Applies only to a target. If true, its `global_shape` may differ from that of the sources, and
  /// the elements that lie beyond the sources are set to zero.
  bool padded = false;
};

/// Shards by the name of their global tensor. A rank may hold several shards of one tensor.
using Shards = std::multimap<std::string, Shard>;

/// The options of Group::plan_reshard().
struct ReshardOptions {
  /// The most memory that the plan's buffers may take on this rank. Buffers on the CPU are kept
  /// between runs.
  std::int64_t buffer_bytes = 256 << 20;
  /// Replaces the group's timeout while planning. It does not apply to runs.
  std::optional<Duration> timeout;
  /// If true, it is an error when a source has no target of its name on any member. If one member
  /// sets it, it holds for all.
  bool strict = false;
};

/// A plan for filling targets from sources, which Group::plan_reshard() makes and which can be run
/// any number of times. It keeps its tensors alive, and its copies all refer to the same plan.
class ReshardPlan {
 public:
  /// Fills the targets with the sources' current values. It is a collective of the group, so every
  /// member must call it. It blocks until this rank's part is done, even on a GPU.
  ///
  /// If a tensor has been given other storage since planning, the run uses the new storage. If that
  /// is not possible, nothing is written and every member throws the same MismatchError. The same
  /// happens if the first run finds, by comparing checksums, that sources differ where they
  /// overlap, or where they fill targets that are tied to one another.
  void run(const CallOptions& options = {}) const;
  /// Starts a run, and returns without waiting for it to finish. With CUDA tensors it blocks until
  /// every member has called it, and then works on a stream of its own.
  Pending<void> run_async(const CallOptions& options = {}) const;

  /// Returns, in alphabetical order, the names of the sources on any member for which no member has
  /// a target.
  [[nodiscard]] std::vector<std::string> unused_sources() const;

  /// Returns how many bytes this rank receives from other members in one run.
  [[nodiscard]] std::int64_t bytes_received() const;
  /// Returns how many bytes this rank sends to other members in one run.
  [[nodiscard]] std::int64_t bytes_sent() const;
  /// Returns how many bytes this rank copies from its own sources to its own targets in one run.
  [[nodiscard]] std::int64_t bytes_copied() const;

 private:
  friend class Group;
  struct State;

  explicit ReshardPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace rankmesh
