#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "rankmesh/comm/backends/common/ring_order.h"
#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail {

/// The largest group whose members all send to one another.
inline constexpr int kLargestFullMesh = 16;

/// Collectives on the CPU as sends and receives by the calling thread. Beside the backends' own,
/// they take fewer steps, copy less, and hand nothing to another thread.
class DirectCollective final : public Work {
 public:
  /// It takes any collective but a barrier. The communicator's transfers must be under way once
  /// they are started. `before_waiting`, if given, runs once the first of them have been started,
  /// and before any is waited for.
  DirectCollective(HostCommunicator& communicator, int rank, int size, Primitive primitive,
                   std::function<void()> before_waiting = {})
      : communicator_(communicator),
        rank_(rank),
        size_(size),
        primitive_(std::move(primitive)),
        before_waiting_(std::move(before_waiting)) {}

  /// Does all the work.
  void wait(const Deadline& deadline) override;

 private:
  using Works = std::vector<std::unique_ptr<Work>>;

  void finish(const Works& works, const Deadline& deadline);
  void all_reduce(const Deadline& deadline);
  void reduce_to_root(const Deadline& deadline);
  void broadcast(const Deadline& deadline);
  void all_to_all(const Deadline& deadline);
  /// Between each member's `own` tensor and its piece among the root's `pieces`.
  void gather_or_scatter(bool gathers, const at::Tensor& own, const Tensors& pieces,
                         const Deadline& deadline);
  /// `slice`, a view of the input, is cut into a part for each member, as equally as can be. `own`
  /// may be this member's.
  void reduce_scatter(const at::Tensor& slice, const at::Tensor& own, const RingOrder& order,
                      const Deadline& deadline);
  /// `values` has, by member, the elements of the input from `offset` on.
  void reduce(const RingOrder& order, const Tensors& values, std::int64_t offset,
              const at::Tensor& out) const;
  [[nodiscard]] Works start_all_gather(const at::Tensor& own, const at::Tensor& whole,
                                       const Deadline& deadline);
  [[nodiscard]] at::Tensor part(const at::Tensor& whole, int member) const;
  std::unique_ptr<Work> start(Primitive::Kind kind, const at::Tensor& tensor, int peer,
                              const Deadline& deadline);

  HostCommunicator& communicator_;
  int rank_;
  int size_;
  Primitive primitive_;
  std::function<void()> before_waiting_;
};

}  // namespace rankmesh::detail
