#pragma once

#include <string>
#include <vector>

#include <c10/core/StorageImpl.h>

#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// Returns whether the tensor seems stale. A valid tensor can look this way from the start, so only
/// a change counts.
bool looks_stale(const at::Tensor& tensor);

/// Detects shards that have become *stale*. A view or a detached tensor is stale when the tensor
/// that it was taken from has been given other storage, as by `parameter.data = ...`. It then
/// refers to memory that the model no longer uses.
class StalenessWatch {
 public:
  /// Records the present state of the shards, which is taken to be correct. It keeps no storage
  /// alive.
  explicit StalenessWatch(const Inputs& inputs);

  /// Returns the names of the shards that have become stale since then.
  [[nodiscard]] std::vector<std::string> stale_names(const Inputs& inputs) const;

 private:
  struct Snapshot {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    bool seemed_stale;
  };

  std::vector<Snapshot> snapshots_;
};

}  // namespace rankmesh::detail::reshard
