#pragma once

#include <any>
#include <compare>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/comm/core/primitive.h"
#include "rankmesh/comm/options.h"
#include "rankmesh/comm/remote.h"
#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// "rank 5 (tp 1, pp 1)"
using DescribeRank = std::function<std::string(GlobalRank)>;
/// "rank 5", where there is no mesh.
std::string describe_plainly(GlobalRank rank);

/// What a group is, apart from how it communicates.
struct GroupInfo {
  std::string name;
  Ranks ranks;
  int rank = 0;
  at::Device device = at::kCPU;
  DescribeRank describe_rank = describe_plainly;
  bool is_shadow = false;

  [[nodiscard]] int size() const { return ranks.size(); }
  /// What c10d calls it. NCCL's flight recorder notes the members under this, once, as it connects.
  [[nodiscard]] std::string torch_name() const { return "rankmesh:" + name; }
  /// "rank 5 (tp 1, pp 1)" for a member.
  [[nodiscard]] std::string describe(int member) const;
  /// "rank 5 (tp 1, pp 1)", or "ranks [5, 7]".
  [[nodiscard]] std::string describe(const std::vector<int>& members) const;
  /// "tp all_reduce on rank 5 (tp 1, pp 1)", with which every error begins.
  [[nodiscard]] std::string context(std::string_view operation) const;
};

/// Tags come only through torch(). Those above this one are the library's own.
inline constexpr int kLargestTag = (1 << 29) - 1;

/// One direction between this rank and a peer. Calls on a route run in order.
struct Route {
  int peer;
  Transfer::Direction direction;
  int tag = 0;

  auto operator<=>(const Route&) const = default;
};

/// A call as its user made it: what checks, traces and mocks see.
struct Call {
  std::string_view operation;
  Tensors sent;     ///< the tensors whose values leave this rank
  Tensors written;  ///< the caller's tensors that it fills
  std::optional<int> root;
  std::optional<ReduceOp> op;
  std::optional<Route> route;  ///< unset for a collective
  Tensors uniform;             ///< those whose dtype and shape must be the same on every rank
  std::string detail;          ///< anything else that must be, such as "dim 1"
  bool on_device = false;      ///< it may involve the device, so it starts on the caller's thread
  bool blocks_host = false;    ///< waiting for it lasts until the device has finished it
  /// Its transfers on the device take the group's communicator, which every member must connect.
  bool without_links = false;
  std::optional<Duration> timeout;
  /// For stand-ins that have no peers: the dimension, and the object, dictionary or list as given.
  std::int64_t dim = 0;
  std::any argument;
};

/// "float32[2, 3]"
std::string describe_tensor(at::ScalarType dtype, at::IntArrayRef shape);

/// The group, as an operation's algorithm sees it.
class Wire {
 public:
  virtual ~Wire() = default;

  [[nodiscard]] virtual const GroupInfo& group() const = 0;
  /// Whether sizes that the caller gave should be compared between ranks all the same.
  [[nodiscard]] virtual bool checking() const = 0;

  /// On CPU tensors, returns when it is done. On the device, a call's primitives start together
  /// once its algorithm has returned.
  virtual void run(Primitive primitive) = 0;
  /// Runs `step` after the primitives so far. Whatever reads their output on the device goes here.
  virtual void then(std::function<void()> step) = 0;
};

/// A call and how to carry it out. The algorithm returns the call's result, whose tensors may be
/// filled later by the steps that it left with the wire.
struct Task {
  Call call;
  std::function<std::any(Wire&)> algorithm;
};

/// A remote call, as its caller made it.
struct Request {
  int peer;
  std::string name;
  CallArguments arguments;
  std::optional<Duration> timeout;
};

/// Tasks that must all be under way before any is waited for, and the result of the whole.
struct Batch {
  std::vector<Task> tasks;
  std::any result;
};

}  // namespace rankmesh::detail
