#pragma once

#include <compare>
#include <memory>
#include <optional>
#include <string>

#include <c10/util/SmallVector.h>

#include "rankmesh/comm/types/operation.h"
#include "rankmesh/comm/types/pending.h"
#include "rankmesh/control/describe.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/control/fork.h"

namespace rankmesh::detail {

/// Describes a group: its name, its members and this rank's place among them. It holds nothing that
/// communicates, so it is cheap to copy and to keep.
struct GroupInfo {
  std::string name;
  Ranks ranks;
  int rank = 0;
  at::Device device = at::kCPU;
  DescribeRank describe_rank = describe_plainly;
  /// Returns whether the plan gives this rank a group of exactly these members, in this order.
  std::function<bool(const Ranks&)> is_planned = [](const Ranks& /*members*/) { return false; };
  bool is_shadow = false;
  int node = 0;  ///< This number is the same on members that share a host.
  /// The generation in which the group was made, if that was later than its collection.
  int generation = 0;
  /// How many groups of this name and these members had been closed in that generation before it.
  int incarnation = 0;
  ProcessStamp process;

  /// Throws if this process is a forked child of the rank. Call it before taking any lock, because
  /// another thread may have held that lock at the fork.
  void require_own_process() const { process.require_own(name); }
  [[nodiscard]] int size() const { return ranks.size(); }
  /// Returns the name by which c10d knows the group. NCCL's flight recorder notes the members under
  /// this name once, when the group connects.
  [[nodiscard]] std::string torch_name() const { return "rankmesh:" + name; }
  /// Returns a text such as "rank 5 (tp 1, pp 1)" for the member with that rank in the group.
  [[nodiscard]] std::string describe(int member) const { return describe_rank(ranks[member]); }
  /// Returns a text such as "tp all_reduce on rank 5 (tp 1, pp 1)". Every error begins with it.
  [[nodiscard]] std::string context(Operation operation) const;
  /// Returns a verdict that needs no survey. Its text is the member's description, followed by the
  /// `predicate`.
  [[nodiscard]] Verdict blame(int member, Verdict::Cause cause, const std::string& predicate) const;

  /// Describes the link between this rank and another member. A link is a group of two, in which
  /// the member with the lower rank is rank 0.
  [[nodiscard]] GroupInfo link_to(int peer) const;
  [[nodiscard]] int rank_in_link(int peer) const { return peer < rank ? 0 : 1; }
};

/// The largest tag that a program may give a transfer, which it can do only through torch(). The
/// tags above it are the library's own.
inline constexpr int kLargestTag = (1 << 29) - 1;
/// The tag of the transfers that a collective is made of.
inline constexpr int kCollectiveTag = kLargestTag + 1;
/// The tag of the route under which remote calls to a peer are recorded.
inline constexpr int kRemoteCallTag = -1;

/// The peer in the route of a receive from any source, until its sender is known.
inline constexpr int kAnyPeer = -1;

/// One direction between this rank and a peer, with one tag. The calls on a route run in order.
struct Route {
  int peer;
  Transfer::Direction direction;
  int tag = 0;

  auto operator<=>(const Route&) const = default;
};

/// A list of tensors that needs no allocation for a single one, which is what most calls have.
using TensorList = c10::SmallVector<at::Tensor, 1>;

/// A shape for each member. The shapes are stored end to end, so a short list needs no allocation.
class ShapeList {
 public:
  void push_back(at::IntArrayRef shape) {
    numbers_.push_back(static_cast<std::int64_t>(shape.size()));
    numbers_.append(shape.begin(), shape.end());
  }
  /// Calls `visit(member, shape)` for each member in turn.
  void for_each(const auto& visit) const {
    at::IntArrayRef rest = numbers_;
    for (int member = 0; !rest.empty(); rest = rest.slice(1 + rest[0]))
      visit(member++, rest.slice(1, rest[0]));
  }

 private:
  c10::SmallVector<std::int64_t, 16> numbers_;
};

/// The shapes of a call whose members pass tensors of different sizes. The caller has given them,
/// so the members need not exchange them first. They are still compared between the members.
struct GivenShapes {
  at::ScalarType dtype = at::kByte;
  /// In an all-to-all, these are the parts that this member sends to each member. In other calls
  /// they are the shares of all members, and the list must be the same on each.
  ShapeList sent;
  ShapeList expected;  ///< In an all-to-all, the parts that it expects from each member.
};

/// A call as its user made it. Checks, traces and mocks all work from this description.
struct Call {
  Operation operation;
  TensorList sent;     ///< The tensors whose values leave this rank.
  TensorList written;  ///< The caller's tensors that the call fills.
  std::optional<int> root;
  std::optional<ReduceOp> op;
  std::optional<Route> route;  ///< It is unset for a collective.
  TensorList uniform;  ///< The tensors whose dtype and shape must be the same on every member.
  std::string detail;  ///< Anything else that must be the same, such as "dim 1".
  std::shared_ptr<const GivenShapes> given;
  /// How many bytes leave this rank, if that is not all of `sent`.
  std::optional<std::int64_t> bytes;
  /// The call may involve the device, so it starts on the caller's thread.
  bool on_device = false;
  bool blocks_host = false;  ///< Waiting for the call blocks until the device has finished it.
  /// The call's transfers on the device use the whole group's communicator instead of links, so
  /// every member must connect it.
  bool without_links = false;
  bool through_torch = false;  ///< A call through torch() is compared less strictly; see Digest.
  std::optional<Duration> timeout;
  /// Only fake ranks and mocks read these two. They hold the dimension, and the object, dictionary
  /// or list that the user passed.
  std::int64_t dim = 0;
  Result argument;
};

std::int64_t bytes_of_shape(at::IntArrayRef shape, at::ScalarType dtype);

/// Returns a text such as "float32[2, 3]". With `on_device`, it ends in " on the GPU".
std::string describe_tensor(at::ScalarType dtype, at::IntArrayRef shape, bool on_device = false);

}  // namespace rankmesh::detail
