#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail::ops {

std::optional<std::string> problem_with_argument(const GroupInfo& group, const at::Tensor& tensor,
                                                 bool is_written);

/// Checks the arguments of one call, and describes it as it goes. Every refusal is an
/// ArgumentError that names the group, the operation and the rank.
class Arguments {
 public:
  Arguments(const GroupInfo& group, Operation operation,
            std::optional<Duration> timeout = std::nullopt);

  [[nodiscard]] const GroupInfo& group() const { return group_; }
  [[noreturn]] void refuse(const std::string& why) const;

  /// For a tensor that must be looked at before it is given to one of the next three.
  void check_tensor(const at::Tensor& tensor, bool is_written = false);
  /// A tensor whose values leave this rank.
  void sends(const at::Tensor& tensor);
  /// A tensor that the call fills.
  void writes(const at::Tensor& tensor);
  /// One that is both.
  void updates(const at::Tensor& tensor);
  /// The caller's `out`, checked against the result, or a new tensor if there is none.
  at::Tensor output(const at::Tensor& out, at::IntArrayRef shape, const at::Tensor& like);
  /// One tensor for each member, all of one dtype on one device.
  void sends_to_each(const Tensors& tensors);

  /// The rank within the group of a root or a peer.
  [[nodiscard]] int member(std::string_view role, Peer peer) const;
  int root(Peer peer);
  int route(Peer peer, Transfer::Direction direction, int tag = 0);
  void route(const Route& route);

  void one_per_member(std::string_view what, std::size_t count) const;
  void shapes(const std::vector<Shape>& shapes) const;
  /// `dim` counted from the front.
  [[nodiscard]] std::int64_t dim(std::int64_t dim, const at::Tensor& tensor) const;
  /// A member's share of `dim`, where all are equal. `what` is the option that gives other shares.
  [[nodiscard]] std::int64_t equal_share(std::string_view what, const at::Tensor& tensor,
                                         std::int64_t dim) const;
  /// Each member's share of `dim`: `sizes`, or equal shares if that is empty.
  [[nodiscard]] std::vector<std::int64_t> shares(std::string_view what,
                                                 const std::vector<std::int64_t>& sizes,
                                                 const at::Tensor& tensor, std::int64_t dim) const;

  Call call;

 private:
  const GroupInfo& group_;
};

}  // namespace rankmesh::detail::ops
