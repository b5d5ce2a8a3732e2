#pragma once

#include <string>
#include <vector>

#include <c10/core/StorageImpl.h>

#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// Notices views and detached tensors that have been left behind: the tensor that they were taken
/// from has other storage now, as after `parameter.data = ...`, and theirs is dead memory.
class StalenessWatch {
 public:
  /// The shards are as they should be. It keeps no storage alive.
  explicit StalenessWatch(const Inputs& inputs);

  /// The names of those that have been left behind since.
  [[nodiscard]] std::vector<std::string> stale_names(const Inputs& inputs) const;

 private:
  struct Snapshot {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    bool seemed_stale;
  };

  std::vector<Snapshot> snapshots_;
};

}  // namespace rankmesh::detail::reshard
