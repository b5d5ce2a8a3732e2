#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "rankmesh/comm/backends/ring_order.h"
#include "rankmesh/comm/core/communicator.h"

namespace rankmesh::detail {

/// The largest group whose members all send to one another.
inline constexpr int kLargestFullMesh = 16;

/// Collectives on the CPU as sends and receives by the calling thread. Beside the backends' own,
/// they take fewer steps, copy less, and hand nothing to another thread.
class DirectCollective final : public Work {
 public:
  /// All members of a primitive get the same answer from both.
  static bool takes(const Primitive& primitive, int size);
  static bool is_small(const Primitive& primitive);

  /// The communicator's transfers must be under way once they are started.
  DirectCollective(Communicator& communicator, int rank, int size, Primitive primitive)
      : communicator_(communicator), rank_(rank), size_(size), primitive_(std::move(primitive)) {}

  /// Does all the work.
  void wait(const Deadline& deadline) override;

 private:
  using Works = std::vector<std::unique_ptr<Work>>;

  static void finish(const Works& works, const Deadline& deadline);
  void all_reduce_in_one_piece(const RingOrder& order, const Deadline& deadline);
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

  Communicator& communicator_;
  int rank_;
  int size_;
  Primitive primitive_;
};

}  // namespace rankmesh::detail
