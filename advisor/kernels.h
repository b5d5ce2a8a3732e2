#pragma once

#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// The seconds of a forward pass and of its backward pass.
struct Passes {
  double forward = 0;
  double backward = 0;

  [[nodiscard]] double both() const { return forward + backward; }
  Passes operator+(const Passes& other) const {
    return {forward + other.forward, backward + other.backward};
  }
  Passes operator*(double factor) const { return {forward * factor, backward * factor}; }
};

/// Predicts the seconds that kernels take on the workload's GPU.
class Kernels {
 public:
  explicit Kernels(const Workload& workload) : workload_(workload) {}

  /// `count` linear layers of one shape, each over its own `tokens`, in one grouped kernel. The
  /// backward pass includes adding to the fp32 gradients.
  [[nodiscard]] Passes linear(double tokens, double inputs, double outputs, Precision precision,
                              double count = 1) const;
  /// Causal attention of `queries`, counted over all heads, within whole sequences.
  [[nodiscard]] Passes attention(double queries) const;
  /// Reading or writing `bytes` of the GPU's memory.
  [[nodiscard]] double traffic(double bytes) const;
  /// Norms, activation functions and the like, which would move these bytes if they were fused.
  [[nodiscard]] Passes elementwise(double forward_bytes, double backward_bytes) const;

 private:
  const Workload& workload_;
};

}  // namespace rankmesh::advisor
