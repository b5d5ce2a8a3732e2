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

/// Names a root or a peer. An `int` is a rank within the group. A GlobalRank is a rank of the job,
/// which must be a member of the group.
using Peer = std::variant<int, GlobalRank>;

/// The size of each dimension of a tensor.
using Shape = std::vector<std::int64_t>;
/// A list of tensors.
using Tensors = std::vector<at::Tensor>;
/// Tensors by name.
using TensorDict = std::map<std::string, at::Tensor>;

/// How a reduction combines the members' values. It converts implicitly from a Kind, and from the
/// names "sum", "product", "min", "max", "avg", "band", "bor" and "bxor". Any other name throws
/// ArgumentError.
class ReduceOp {
 public:
  enum Kind : std::uint8_t { kSum, kProduct, kMin, kMax, kAvg, kBitAnd, kBitOr, kBitXor };

  // NOLINTBEGIN(google-explicit-constructor): this allows `{.op = "max"}`.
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

/// The options of a call that takes only a timeout. Three rules hold for all of the structs
/// of options.
///
/// `timeout` replaces the group's timeout for this one call.
///
/// `out` is a tensor to write the result into, and must have the result's shape and dtype. Without
/// it, the call allocates the result.
///
/// Sizes and shapes must be given by every member or by none. If they are not given, the members
/// first exchange them over the CPU.
struct CallOptions {
  std::optional<Duration> timeout;
};

/// The options of all_reduce, all_reduce_fused and reduce. See also CallOptions.
struct ReduceOptions {
  ReduceOp op;
  std::optional<Duration> timeout;
};

/// The options of all_gather. See also CallOptions.
struct AllGatherOptions {
  /// The dimension along which the tensors are concatenated.
  std::int64_t dim = 0;
  at::Tensor out;
  std::optional<Duration> timeout;
};

/// The options of reduce_scatter. See also CallOptions.
struct ReduceScatterOptions {
  ReduceOp op;
  /// The dimension that is split among the members.
  std::int64_t dim = 0;
  /// The size of each member's share of `dim`. Leave it empty for equal shares.
  std::vector<std::int64_t> sizes;
  at::Tensor out;
  std::optional<Duration> timeout;
};

/// The options of the operations that return one tensor from each member, which are all_gather_v,
/// gather and the all_to_all of a list. See also CallOptions.
struct GatherOptions {
  /// The shape of the tensor that comes from each member.
  std::vector<Shape> shapes;
  Tensors out;
  std::optional<Duration> timeout;
};

/// The options of scatter. See also CallOptions.
struct ScatterOptions {
  /// The shape of each member's result. It requires `out`, which supplies the dtype and the device.
  std::vector<Shape> shapes;
  at::Tensor out;
  std::optional<Duration> timeout;
};

/// The options of the all_to_all of one tensor. See also CallOptions.
struct AllToAllOptions {
  /// How many rows to send to each member. Leave it empty for equal shares.
  std::vector<std::int64_t> send_sizes;
  /// How many rows each member sends to this one.
  std::vector<std::int64_t> recv_sizes;
  at::Tensor out;
  std::optional<Duration> timeout;
};

/// The options of ring_shift. See also CallOptions.
struct RingShiftOptions {
  /// How many places the tensor moves towards higher ranks. A negative shift moves it towards lower
  /// ranks.
  int shift = 1;
  at::Tensor out;
  std::optional<Duration> timeout;
};

/// The options of exchange. See also CallOptions.
struct ExchangeOptions {
  /// Whether CUDA tensors travel over a link, which is a separate communicator for each peer. If
  /// false, they use the group's own communicator, which saves the links' memory. The peers must
  /// then pass false too, and every member must either take part or have connected the group
  /// already.
  bool links = true;
  std::optional<Duration> timeout;
};

/// One of the sends and receives that Group::exchange() runs together.
struct Transfer {
  enum class Direction : std::uint8_t { kSend, kRecv };

  /// Describes a send of `tensor` to the member `to`.
  static Transfer send(at::Tensor tensor, Peer to) {
    return {Direction::kSend, std::move(tensor), to};
  }
  /// Describes a receive into `tensor` from the member `from`.
  static Transfer recv(at::Tensor tensor, Peer from) {
    return {Direction::kRecv, std::move(tensor), from};
  }

  Direction direction;
  at::Tensor tensor;
  Peer peer;
};

}  // namespace rankmesh
