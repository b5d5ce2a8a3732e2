// These functions convert the options that c10d passes with a call.

#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include <ATen/ops/scalar_tensor.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "rankmesh/comm/torch/tasks.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

inline constexpr const char* kUseRegroup = "use the collection's regroup() or shrink()";

[[noreturn]] inline void refuse_feature(const char* feature, const char* instead) {
  throw ArgumentError(fmt::format("rankmesh's groups do not support {}; {}", feature, instead));
}

/// Returns the call's timeout, or nothing if it has none. Every call's options pass through here,
/// so it also throws ArgumentError for options that we would otherwise silently ignore.
template <typename Options>
std::optional<Duration> timeout_of(const Options& options) {
  if constexpr (requires { options.config->empty(); }) {
    if (options.config && !options.config->empty()) {
      throw ArgumentError(
          "a call's `config` is not supported; give the group NCCL's options in the spec instead");
    }
  }
  if constexpr (requires { options.sparseIndices; }) {
    if (options.sparseIndices) throw ArgumentError("`sparseIndices` is not supported");
  }
  if constexpr (requires { options.enable_reconfigure; }) {
    if (options.enable_reconfigure) refuse_feature("enable_reconfigure", kUseRegroup);
  }
  return options.timeout > Duration::zero() ? std::optional(std::min(options.timeout, kMaxTimeout))
                                            : std::nullopt;
}

template <typename Options>
torch_tasks::ReduceArguments reduce_arguments_of(const Options& options) {
  constexpr std::array kOps = {ReduceOp::kSum,   ReduceOp::kAvg,   ReduceOp::kProduct,
                               ReduceOp::kMin,   ReduceOp::kMax,   ReduceOp::kBitAnd,
                               ReduceOp::kBitOr, ReduceOp::kBitXor};
  const c10d::ReduceOp& op = options.reduceOp;
  if (op.op_ < kOps.size()) return {{kOps[op.op_], timeout_of(options)}};
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM || !op.supplement_)
    throw ArgumentError("the reduction is unknown, or is PREMUL_SUM without a factor");
  const auto& given = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  return {{ReduceOp::kSum, timeout_of(options)},
          given.tensor_factor.defined() ? given.tensor_factor
                                        : at::scalar_tensor(given.double_factor, at::kDouble)};
}

/// Narrows a root's rank to an int, in such a way that an invalid rank stays invalid.
inline int root_of(std::int64_t rank) {
  return static_cast<int>(std::clamp<std::int64_t>(rank, -1, kMaxWorldSize));
}

}  // namespace rankmesh::detail
