#pragma once

#include <string>
#include <vector>

#include "rankmesh/comm/types/reshard.h"
#include "rankmesh/reshard/planner.h"

namespace rankmesh::detail::reshard {

struct NamedShard {
  std::string name;
  Shard shard;
};

/// What the caller has at this moment, unchecked.
struct Inputs {
  std::vector<NamedShard> sources;
  std::vector<NamedShard> targets;
  /// By the name of a value that could not be made a shard: why not.
  std::vector<std::pair<std::string, std::string>> unusable;
  /// Such a side has just been read from a module, so none of its tensors can have been left
  /// behind, and the plan follows whatever has changed in it.
  bool sources_are_module = false;
  bool targets_are_module = false;
};

/// Shards that have been checked, on the storage that they had then.
struct ShardList {
  std::vector<ShardMeta> metas;
  Tensors tensors;  ///< with as many dimensions as their boxes

  /// The part of a shard that is in `box`.
  [[nodiscard]] at::Tensor view(int shard, const Box& box) const;
  /// Where that starts, in elements from the shard's first.
  [[nodiscard]] std::int64_t offset_of(int shard, const Box& box) const;
};

/// Each list is sorted.
struct Ties {
  std::vector<Tie> sources;
  std::vector<Tie> targets;

  bool operator==(const Ties&) const = default;
};

struct CheckedInputs {
  ShardList sources;
  ShardList targets;
  Ties ties;
  Problems problems;  ///< if there are any, shards may be missing
  bool sources_are_module = false;
  bool targets_are_module = false;

  [[nodiscard]] bool any_tensor(bool on_device) const;
};

/// Finds whatever one member can tell alone.
CheckedInputs check(const GroupInfo& group, const Inputs& inputs);

}  // namespace rankmesh::detail::reshard
