#include "rankmesh/advisor/kernels.h"

#include <cmath>

// The constants below come from timing single kernels on an H100. The bytes that unfused attention
// moves are counted from its kernels.
namespace rankmesh::advisor {
namespace {

constexpr double kShortestKernel = 6e-6;
constexpr double kMemoryEfficiency = 0.9;
/// Fused attention runs at half of its best rate at this length of sequence, and at this width of
/// head.
constexpr double kHalfRateLength = 1400;
constexpr double kHalfRateWidth = 40;

double speedup(const Gpu& gpu, Precision precision) {
  if (precision == Precision::kBf16) return 1;
  return precision == Precision::kFp8 ? gpu.fp8_speedup : gpu.fp4_speedup;
}

}  // namespace

double Kernels::traffic(double bytes) const {
  return bytes / (1e9 * workload_.gpu.memory_gb_s * kMemoryEfficiency);
}

Passes Kernels::elementwise(double forward_bytes, double backward_bytes) const {
  return Passes{traffic(forward_bytes), traffic(backward_bytes)} *
         workload_.framework.overheads.elementwise_traffic;
}

Passes Kernels::linear(double tokens, double inputs, double outputs, Precision precision,
                       double count) const {
  if (inputs == 0 || outputs == 0) return {};
  const Gpu& gpu = workload_.gpu;
  const double weights = inputs * outputs;
  const double rate = 1e12 * gpu.tflops * gpu.matmul_efficiency * speedup(gpu, precision) *
                      workload_.framework.overheads.matmul_speed;
  const double arithmetic = 2 * tokens * weights / rate;
  // A roofline with a rounded corner, since arithmetic and traffic overlap only in part.
  const auto product = [&](double bytes_per_weight) {
    const double memory = traffic((2 * tokens * (inputs + outputs)) + (bytes_per_weight * weights));
    return kShortestKernel + (count * std::sqrt((arithmetic * arithmetic) + (memory * memory)));
  };
  const double forward = product(2);
  const double weight_gradient = workload_.framework.recipe.fused_accumulation
                                     ? product(8)
                                     : forward + traffic(10 * count * weights);
  return {forward, forward + weight_gradient};
}

Passes Kernels::attention(double queries) const {
  const Gpu& gpu = workload_.gpu;
  const Recipe& recipe = workload_.framework.recipe;
  const double length = workload_.seq_length;
  const double width = (workload_.model.qk_dim() + workload_.model.v_dim()) / 2;
  const double scores = queries * length;
  if (!recipe.fused_attention) {
    // Nothing skips the masked half, and the scores pass through memory between the kernels.
    const double forward = (4 * scores * width / (1e12 * gpu.tflops * gpu.matmul_efficiency)) +
                           traffic(scores * (recipe.attention_dropout ? 13 : 8));
    return {forward, 1.5 * forward};
  }
  const double shape = length / (length + kHalfRateLength) * width / (width + kHalfRateWidth) *
                       (1 + (kHalfRateWidth / 128));
  const double rate = 1e12 * gpu.tflops * gpu.attention_efficiency * shape *
                      workload_.framework.overheads.attention_speed;
  const int window = workload_.model.sliding_window;
  const double reach = window > 0 && window < length ? window / length : 1;
  const double forward = 2 * scores * reach * (2 - reach) * width / rate;
  return {kShortestKernel + forward, kShortestKernel + (2.5 * forward)};
}

}  // namespace rankmesh::advisor
