#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace rankmesh::advisor {

/// Which activations the backward pass computes again. A framework's Recipe says what is selected.
enum class Recompute : std::uint8_t { kNone, kSelective, kFull };

/// What the data-parallel ranks divide among them: nothing, the optimizer's state (ZeRO-1), or the
/// weights and gradients too.
enum class Sharding : std::uint8_t { kNone, kOptimizer, kFsdp };

inline constexpr std::array<std::string_view, 3> kRecomputeNames = {"none", "selective", "full"};
inline constexpr std::array<std::string_view, 3> kShardingNames = {"none", "optimizer", "fsdp"};

inline std::string_view name_of(Recompute value) {
  return kRecomputeNames.at(static_cast<std::size_t>(value));
}
inline std::string_view name_of(Sharding value) {
  return kShardingNames.at(static_cast<std::size_t>(value));
}

/// One way of running a job. The sizes have Megatron's meanings, so the job has tp x cp x dp x pp
/// GPUs, and the experts divide each stage's GPUs anew by etp and ep.
struct Layout {
  int tp = 1;
  int pp = 1;
  int vpp = 1;
  int cp = 1;
  int ep = 1;
  int etp = 1;
  int dp = 1;
  int micro_batch = 1;
  Recompute recompute = Recompute::kNone;
  Sharding sharding = Sharding::kOptimizer;
  /// How many whole copies of the sharded state the data-parallel ranks hold between them.
  int replicas = 1;

  [[nodiscard]] int gpus() const { return tp * cp * dp * pp; }
  /// Returns how many GPUs hold the same experts.
  [[nodiscard]] int edp() const { return std::max(1, tp * cp * dp / (etp * ep)); }

  bool operator==(const Layout&) const = default;
};

}  // namespace rankmesh::advisor
