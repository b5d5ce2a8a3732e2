#pragma once

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/ops/arguments.h"

namespace rankmesh::detail::ops {

/// One reduction on one dtype, carried out with what the backend has. Buffers are fit.
class Reduction {
 public:
  /// Refuses a pair of dtype and operation that has no meaning or no exact form. Each member's
  /// values are multiplied by its `factor`, if that is defined, before a sum.
  Reduction(Arguments& arguments, const at::Tensor& tensor, ReduceOp op, const at::Tensor& factor);

  void all_reduce(PrimitiveRunner& runner, const at::Tensor& buffer) const;
  void reduce(PrimitiveRunner& runner, const at::Tensor& input, int root,
              const at::Tensor& output = {}) const;
  void reduce_scatter(PrimitiveRunner& runner, const at::Tensor& input,
                      const at::Tensor& output) const;

 private:
  /// A buffer as the backend reduces it: itself, a view where the bits can stay, else a wider copy.
  [[nodiscard]] at::Tensor in_backend_dtype(const at::Tensor& buffer) const;
  /// The carrier of an input, times the factor unless the backend sees to that.
  [[nodiscard]] at::Tensor scaled_input(const at::Tensor& buffer, bool may_change) const;
  void finish(PrimitiveRunner& runner, const at::Tensor& reduced, const at::Tensor& buffer) const;
  void gather_and_combine(PrimitiveRunner& runner, const at::Tensor& input,
                          const at::Tensor& output) const;

  at::ScalarType backend_dtype_;
  ReduceOp op_;
  at::Tensor own_factor_;      ///< applied here
  at::Tensor backend_factor_;  ///< applied by NCCL, which needs no copy for it
  bool divides_ = false;       ///< an average, taken as a sum and a division
  bool gathers_ = false;       ///< bitwise on NCCL, which has none: gathered, and combined here
};

}  // namespace rankmesh::detail::ops
