#pragma once

#include <string>
#include <vector>

#include "rankmesh/comm/types/reshard.h"
#include "rankmesh/reshard/fingerprint.h"
#include "rankmesh/reshard/planner.h"

namespace rankmesh::detail::reshard {

/// A shard, and the name of its global tensor.
struct NamedShard {
  std::string name;
  Shard shard;
};

/// The shards that the caller has at this moment, before any check.
struct Inputs {
  std::vector<NamedShard> sources;
  std::vector<NamedShard> targets;
  /// The name of each value that could not be made into a shard, and the reason.
  std::vector<std::pair<std::string, std::string>> unusable;
  /// Whether the sources, or the targets, have just been read from a module. Such tensors cannot be
  /// stale, and the plan adapts to whatever has changed in the module.
  bool sources_are_module = false;
  bool targets_are_module = false;
};

/// A member's sources or its targets, once they have been checked. The tensors refer to the storage
/// that the shards had at that time.
struct ShardList {
  std::vector<ShardMeta> metas;
  /// One tensor for each entry of `metas`, with as many dimensions as its box.
  Tensors tensors;

  /// Returns a view of the part of a shard that is in `box`.
  [[nodiscard]] at::Tensor view(int shard, const Box& box) const;
  /// Returns where that part starts in memory, in elements from the shard's first element.
  [[nodiscard]] std::int64_t offset_of(int shard, const Box& box) const;
};

/// The ties among a member's sources, and those among its targets. Both lists are sorted.
struct Ties {
  std::vector<Tie> sources;
  std::vector<Tie> targets;

  bool operator==(const Ties&) const = default;
};

/// The result of check().
struct CheckedInputs {
  ShardList sources;
  ShardList targets;
  Ties ties;
  /// What is wrong with the inputs. If anything is, some shards may be missing from the lists.
  Problems problems;
  bool sources_are_module = false;
  bool targets_are_module = false;

  /// Returns whether any shard with elements is on the device or, if `on_device` is false, on the
  /// CPU.
  [[nodiscard]] bool any_tensor(bool on_device) const;
  /// Replaces the tensors with ones that do not keep their memory alive.
  void release_memory();
};

/// Inputs whose fingerprints match give the same result from check().
Fingerprint fingerprint_of(const Inputs& inputs);
std::shared_ptr<const std::vector<c10::Storage>> storages_of(const Inputs& inputs);

/// Checks all that one member can check without communicating. It records what is wrong instead of
/// throwing, so that all members can later throw the same error.
CheckedInputs check(const GroupInfo& group, const Inputs& inputs);

}  // namespace rankmesh::detail::reshard
