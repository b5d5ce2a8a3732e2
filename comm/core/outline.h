#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <c10/util/DimVector.h>
#include <c10/util/SmallVector.h>

#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail {

/// A call without its tensors' data, so that it can be kept. A usual one allocates nothing.
struct Outline {
  struct Tensor {
    at::ScalarType dtype;
    bool on_device;
    c10::DimVector shape;
  };
  using List = c10::SmallVector<Tensor, 1>;

  /// Each list keeps its first `most` tensors.
  explicit Outline(const Call& call, std::size_t most = SIZE_MAX);

  /// What must agree between ranks, such as "all_reduce(float32[2, 3], sum)".
  [[nodiscard]] std::string signature() const;

  std::string_view operation;
  List sent;
  List written;
  List uniform;
  std::optional<int> root;
  std::optional<ReduceOp> op;
  std::string detail;
};

/// Whether the signatures of a send and a receive go together.
bool transfers_match(std::string_view one, std::string_view other);

}  // namespace rankmesh::detail
