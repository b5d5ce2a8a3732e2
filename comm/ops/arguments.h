#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail::ops {

/// Returns why `group` cannot send the tensor, or cannot fill it if `is_written`. Returns nothing
/// if it can.
std::optional<std::string> problem_with_argument(const GroupInfo& group, const at::Tensor& tensor,
                                                 bool is_written);

/// Throws NanError if a tensor that the call sends holds a NaN. On a device, this blocks the host.
void refuse_nan(const GroupInfo& group, const Call& call);

/// Checks the arguments of one call, and records them in `call` as it goes. A check that fails
/// throws an ArgumentError that names the group, the operation and the rank. The object refers to
/// `group`, which must outlive it.
class Arguments {
 public:
  Arguments(const GroupInfo& group, Operation operation,
            std::optional<Duration> timeout = std::nullopt);

  [[nodiscard]] const GroupInfo& group() const { return group_; }
  /// Throws that ArgumentError, with `why` as its cause.
  [[noreturn]] void refuse(const std::string& why) const;

  /// Checks a tensor without recording it. The next three methods do this themselves, so it is
  /// needed only to read a tensor's properties before calling them.
  void check_tensor(const at::Tensor& tensor, bool is_written = false);
  /// Checks and records a tensor whose values leave this rank.
  void sends(const at::Tensor& tensor);
  /// Checks and records a tensor that the call fills.
  void writes(const at::Tensor& tensor);
  /// Checks and records a tensor that the call both sends and fills.
  void updates(const at::Tensor& tensor);
  /// Returns the tensor for a result of this shape, with the dtype and device of `like`. That is
  /// the caller's `out`, which must match, or a new tensor if `out` is undefined.
  at::Tensor output(const at::Tensor& out, at::IntArrayRef shape, const at::Tensor& like);
  /// Checks and records a list that must have one tensor for each member, all of one dtype and on
  /// one device.
  void sends_to_each(const Tensors& tensors);

  /// Returns the rank within the group of `peer`. An error calls it by its `role`, such as "root".
  [[nodiscard]] int member(std::string_view role, Peer peer) const;
  /// Records the call's root, and returns its rank within the group.
  int root(Peer peer);
  /// Records that the call is a transfer with `peer`, which must be another member, and returns the
  /// peer's rank within the group.
  int route(Peer peer, Transfer::Direction direction, int tag = 0);
  /// Records the route of a transfer, and checks only its tag.
  void route(const Route& route);

  /// Checks that the list called `what`, which has `count` entries, has one for each member.
  void one_per_member(std::string_view what, std::size_t count) const;
  /// Checks that there is a valid shape for each member.
  void shapes(const std::vector<Shape>& shapes) const;
  /// Checks that the tensor has dimension `dim`, which may be negative, and returns its index from
  /// the front.
  [[nodiscard]] std::int64_t dim(std::int64_t dim, const at::Tensor& tensor) const;
  /// Returns the size of one member's share of `dim`, which must divide equally. If it does not,
  /// the error tells the user to give `what`.
  [[nodiscard]] std::int64_t equal_share(std::string_view what, const at::Tensor& tensor,
                                         std::int64_t dim) const;
  /// Returns the size of each member's share of `dim`. These are `sizes`, which must add up, or
  /// equal shares if `sizes` is empty.
  [[nodiscard]] std::vector<std::int64_t> shares(std::string_view what,
                                                 const std::vector<std::int64_t>& sizes,
                                                 const at::Tensor& tensor, std::int64_t dim) const;

  Call call;

 private:
  const GroupInfo& group_;
};

}  // namespace rankmesh::detail::ops
