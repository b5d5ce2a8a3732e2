#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "rankmesh/comm/backends/common/ring_order.h"
#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail {

/// The largest group in which every member connects and sends to every other.
inline constexpr int kLargestFullMesh = 16;

/// Runs a CPU collective as sends and receives on the calling thread. Compared with a backend's own
/// collectives, it takes fewer steps, copies less, and hands nothing to another thread.
class DirectCollective final : public Work {
 public:
  /// `primitive` may be any collective but a barrier. `communicator` must outlive this object, and
  /// its transfers must make progress from the moment that they are started.
  ///
  /// `before_waiting`, if given, is called once: after the first transfers have been started, and
  /// before any is waited for.
  DirectCollective(HostCommunicator& communicator, int rank, int size, Primitive primitive,
                   std::function<void()> before_waiting = {})
      : communicator_(communicator),
        rank_(rank),
        size_(size),
        primitive_(std::move(primitive)),
        before_waiting_(std::move(before_waiting)) {}

  /// Runs the whole collective. Nothing is sent before this is called.
  void wait(const Deadline& deadline) override;

 private:
  using Works = std::vector<std::unique_ptr<Work>>;

  /// Waits for all of `works`.
  void finish(const Works& works);
  void all_reduce();
  void reduce_to_root();
  void broadcast();
  void all_to_all();
  /// Moves data between each member's `own` tensor and its entry in the root's `pieces`.
  void gather_or_scatter(bool gathers, const at::Tensor& own, const Tensors& pieces);
  /// Cuts `slice`, a view of the input, into one part for each member, and reduces this member's
  /// part into `own`. `own` may be that part itself.
  void reduce_scatter(const at::Tensor& slice, const at::Tensor& own, const RingOrder& order);
  /// Combines the members' values into `out`. `values[member]` holds that member's input from
  /// element `offset` on.
  void reduce(const RingOrder& order, const Tensors& values, std::int64_t offset,
              const at::Tensor& out) const;
  [[nodiscard]] Works start_all_gather(const at::Tensor& own, const at::Tensor& whole);
  /// Returns a member's part of `whole`. The parts are as equal in length as they can be.
  [[nodiscard]] at::Tensor part(const at::Tensor& whole, int member) const;
  std::unique_ptr<Work> start(Primitive::Kind kind, const at::Tensor& tensor, int peer);

  HostCommunicator& communicator_;
  int rank_;
  int size_;
  Primitive primitive_;
  std::function<void()> before_waiting_;
  const Deadline* deadline_ = nullptr;  // It is valid during wait().
};

}  // namespace rankmesh::detail
