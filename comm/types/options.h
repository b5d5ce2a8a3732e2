#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include "rankmesh/topology/ranks.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh {

/// A root or a peer: an `int` is a rank within the group, and a GlobalRank is looked up in it.
using Peer = std::variant<int, GlobalRank>;

using Shape = std::vector<std::int64_t>;
using Tensors = std::vector<at::Tensor>;
using TensorDict = std::map<std::string, at::Tensor>;

/// Converts from its enumerators and from their names: "sum", "product", "min", "max", "avg",
/// "band", "bor" and "bxor".
class ReduceOp {
 public:
  enum Kind : std::uint8_t { kSum, kProduct, kMin, kMax, kAvg, kBitAnd, kBitOr, kBitXor };

  // NOLINTBEGIN(google-explicit-constructor): `{.op = "max"}` is the point.
  constexpr ReduceOp(Kind kind = kSum) : kind_(kind) {}
  ReduceOp(std::string_view name);
  ReduceOp(const char* name) : ReduceOp(std::string_view(name)) {}
  ReduceOp(const std::string& name) : ReduceOp(std::string_view(name)) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] constexpr Kind kind() const { return kind_; }
  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] constexpr bool is_bitwise() const { return kind_ >= kBitAnd; }
  constexpr bool operator==(const ReduceOp&) const = default;

 private:
  Kind kind_;
};

std::ostream& operator<<(std::ostream& out, ReduceOp op);

// In every struct below, `timeout` replaces the group's for one call, and `out` is a buffer of the
// result's shape and dtype to write into. Sizes and shapes are given by every member or by none;
// where they are not, they travel over the CPU first.

struct CallOptions {
  std::optional<Duration> timeout;
};

struct ReduceOptions {
  ReduceOp op;
  std::optional<Duration> timeout;
};

struct AllGatherOptions {
  std::int64_t dim = 0;
  at::Tensor out;
  std::optional<Duration> timeout;
};

struct ReduceScatterOptions {
  ReduceOp op;
  std::int64_t dim = 0;
  std::vector<std::int64_t> sizes;  ///< each member's share of `dim`; empty for equal shares
  at::Tensor out;
  std::optional<Duration> timeout;
};

/// For the operations that return one tensor from each member.
struct GatherOptions {
  std::vector<Shape> shapes;  ///< of the tensor that comes from each member
  Tensors out;
  std::optional<Duration> timeout;
};

struct ScatterOptions {
  std::vector<Shape> shapes;  ///< of each member's result; needs `out`, for its dtype and device
  at::Tensor out;
  std::optional<Duration> timeout;
};

struct AllToAllOptions {
  std::vector<std::int64_t> send_sizes;  ///< rows for each member; empty for equal shares
  std::vector<std::int64_t> recv_sizes;  ///< rows from each member
  at::Tensor out;
  std::optional<Duration> timeout;
};

struct RingShiftOptions {
  int shift = 1;  ///< towards higher ranks; negative for lower
  at::Tensor out;
  std::optional<Duration> timeout;
};

struct ExchangeOptions {
  /// If false, CUDA tensors go over the group's own communicator, which saves the memory of a link
  /// to each peer. The other ends must then do the same, and every member must have connected the
  /// group or take part.
  bool links = true;
  std::optional<Duration> timeout;
};

/// One send or receive of an exchange.
struct Transfer {
  enum class Direction : std::uint8_t { kSend, kRecv };

  static Transfer send(at::Tensor tensor, Peer to) {
    return {Direction::kSend, std::move(tensor), to};
  }
  static Transfer recv(at::Tensor tensor, Peer from) {
    return {Direction::kRecv, std::move(tensor), from};
  }

  Direction direction;
  at::Tensor tensor;
  Peer peer;
};

}  // namespace rankmesh
