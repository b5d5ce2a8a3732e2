#pragma once

#include <compare>
#include <memory>
#include <optional>
#include <string>

#include <c10/util/SmallVector.h>

#include "rankmesh/comm/types/operation.h"
#include "rankmesh/comm/types/pending.h"
#include "rankmesh/control/describe.h"
#include "rankmesh/control/fork.h"

namespace rankmesh::detail {

/// What a group is, apart from how it communicates.
struct GroupInfo {
  std::string name;
  Ranks ranks;
  int rank = 0;
  at::Device device = at::kCPU;
  DescribeRank describe_rank = describe_plainly;
  /// Whether the plan gives this rank a group of these members, in this order.
  std::function<bool(const Ranks&)> is_planned = [](const Ranks& /*members*/) { return false; };
  bool is_shadow = false;
  int node = 0;         ///< the same on the members that share a host
  int generation = 0;   ///< in which it was made, if that was after its collection
  int incarnation = 0;  ///< how many of this name and these members were closed in that before it
  ProcessStamp process;

  /// Throws in a forked child. Call it before taking any lock, which another thread may have held.
  void require_own_process() const { process.require_own(name); }
  [[nodiscard]] int size() const { return ranks.size(); }
  /// What c10d calls it. NCCL's flight recorder notes the members under this, once, as it connects.
  [[nodiscard]] std::string torch_name() const { return "rankmesh:" + name; }
  /// "rank 5 (tp 1, pp 1)" for a member.
  [[nodiscard]] std::string describe(int member) const { return describe_rank(ranks[member]); }
  /// "tp all_reduce on rank 5 (tp 1, pp 1)", with which every error begins.
  [[nodiscard]] std::string context(Operation operation) const;

  /// The link between this rank and another member, with the lower of them as rank 0.
  [[nodiscard]] GroupInfo link_to(int peer) const;
  [[nodiscard]] int rank_in_link(int peer) const { return peer < rank ? 0 : 1; }
};

/// Tags come only through torch(). Those above this one are the library's own.
inline constexpr int kLargestTag = (1 << 29) - 1;
/// Of the transfers that a collective is made of.
inline constexpr int kCollectiveTag = kLargestTag + 1;
/// Of the route that stands for remote calls to a peer.
inline constexpr int kRemoteCallTag = -1;

/// Of the route of a receive from any source, until that is known.
inline constexpr int kAnyPeer = -1;

/// One direction between this rank and a peer. Calls on a route run in order.
struct Route {
  int peer;
  Transfer::Direction direction;
  int tag = 0;

  auto operator<=>(const Route&) const = default;
};

/// Most calls have one tensor in each role, and then this allocates nothing.
using TensorList = c10::SmallVector<at::Tensor, 1>;

/// A shape for each member, end to end, so that a short list allocates nothing.
class ShapeList {
 public:
  void push_back(at::IntArrayRef shape) {
    numbers_.push_back(static_cast<std::int64_t>(shape.size()));
    numbers_.append(shape.begin(), shape.end());
  }
  /// Calls `visit(member, shape)` for each.
  void for_each(const auto& visit) const {
    at::IntArrayRef rest = numbers_;
    for (int member = 0; !rest.empty(); rest = rest.slice(1 + rest[0]))
      visit(member++, rest.slice(1, rest[0]));
  }

 private:
  c10::SmallVector<std::int64_t, 16> numbers_;
};

/// Shapes that differ between the members, and that the caller has given so that they need not
/// travel. They are compared between the members all the same.
struct GivenShapes {
  at::ScalarType dtype = at::kByte;
  /// In an all-to-all, what this member sends to each. Otherwise it is each member's share, and the
  /// list must be the same on all.
  ShapeList sent;
  ShapeList expected;  ///< in an all-to-all, what this member expects from each
};

/// A call as its user made it: what checks, traces and mocks see.
struct Call {
  Operation operation;
  TensorList sent;     ///< the tensors whose values leave this rank
  TensorList written;  ///< the caller's tensors that it fills
  std::optional<int> root;
  std::optional<ReduceOp> op;
  std::optional<Route> route;  ///< unset for a collective
  TensorList uniform;          ///< those whose dtype and shape must be the same on every rank
  std::string detail;          ///< anything else that must be, such as "dim 1"
  std::shared_ptr<const GivenShapes> given;
  std::optional<std::int64_t> bytes;  ///< that leave this rank, if not all of `sent`
  bool on_device = false;    ///< it may involve the device, so it starts on the caller's thread
  bool blocks_host = false;  ///< waiting for it lasts until the device has finished it
  /// Its transfers on the device take the group's communicator, which every member must connect.
  bool without_links = false;
  bool through_torch = false;  ///< it is then compared less strictly; see Digest
  std::optional<Duration> timeout;
  /// For stand-ins that have no peers: the dimension, and the object, dictionary or list as given.
  std::int64_t dim = 0;
  Result argument;
};

/// "float32[2, 3]", and then " on the GPU" if asked.
std::string describe_tensor(at::ScalarType dtype, at::IntArrayRef shape, bool on_device = false);

}  // namespace rankmesh::detail
