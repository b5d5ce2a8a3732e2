#pragma once

#include <string>
#include <vector>

#include <c10/core/StorageImpl.h>

#include "rankmesh/reshard/given.h"

namespace rankmesh::detail::reshard {

/// Notices views and detached tensors that have been left behind: the tensor that they were taken
/// from has other storage now, as after `parameter.data = ...`, and theirs is dead memory.
class StalenessWatch {
 public:
  /// The shards are as they should be. It keeps no storage alive.
  explicit StalenessWatch(const Given& given);

  /// The names of those that have been left behind since.
  [[nodiscard]] std::vector<std::string> left_behind(const Given& given) const;

 private:
  struct Then {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    bool looked_left;
  };

  std::vector<Then> then_;
};

}  // namespace rankmesh::detail::reshard
