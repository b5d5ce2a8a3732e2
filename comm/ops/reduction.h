#pragma once

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/ops/arguments.h"

namespace rankmesh::detail::ops {

/// Carries out one kind of reduction on one dtype, using only the dtypes and reductions that the
/// backend supports. All tensors passed to its collectives must be packed.
class Reduction {
 public:
  /// Records `op` in the call. Throws ArgumentError if the reduction has no meaning for the
  /// tensor's dtype, or cannot be computed exactly. If `factor` is defined, each member's values
  /// are multiplied by it before they are summed.
  Reduction(Arguments& arguments, const at::Tensor& tensor, ReduceOp op, const at::Tensor& factor);

  void all_reduce(PrimitiveRunner& runner, const at::Tensor& buffer) const;
  /// Writes the result on the root alone. It goes into `output` if that is defined, which requires
  /// a device and several members, and otherwise into `input`.
  void reduce(PrimitiveRunner& runner, const at::Tensor& input, int root,
              const at::Tensor& output = {}) const;
  void reduce_scatter(PrimitiveRunner& runner, const at::Tensor& input,
                      const at::Tensor& output) const;

 private:
  /// Returns the buffer in the dtype that the backend reduces. That is the buffer itself, or a view
  /// of it if the element size is the same, or else a wider copy.
  [[nodiscard]] at::Tensor in_backend_dtype(const at::Tensor& buffer) const;
  /// Returns an input in the backend's dtype, multiplied by the factor unless the backend applies
  /// it. It is multiplied in place only if `may_change`.
  [[nodiscard]] at::Tensor scaled_input(const at::Tensor& buffer, bool may_change) const;
  /// Completes an average, and copies the backend's result into `buffer`.
  void finish(PrimitiveRunner& runner, const at::Tensor& reduced, const at::Tensor& buffer) const;
  /// Reduces by gathering all inputs and combining them here. `output` is undefined on a member
  /// that needs no result.
  void gather_and_combine(PrimitiveRunner& runner, const at::Tensor& input,
                          const at::Tensor& output) const;

  at::ScalarType backend_dtype_;
  ReduceOp op_;
  /// The factor, if this class applies it.
  at::Tensor own_factor_;
  /// The factor, if NCCL applies it, which saves a copy.
  at::Tensor backend_factor_;
  /// Whether an average is computed as a sum and then a division.
  bool divides_ = false;
  /// Whether gather_and_combine() is needed, because NCCL has no bitwise reductions.
  bool gathers_ = false;
};

}  // namespace rankmesh::detail::ops
