#pragma once

#include "rankmesh/comm/core/communicator.h"

namespace rankmesh::detail {

/// Collectives whose cost is latency, as sends and receives by the calling thread. They take fewer
/// steps than Gloo's rings, and no hand-off to its worker.
class SmallCollective final : public Work {
 public:
  /// All members of a primitive get the same answer.
  static bool takes(const Primitive& primitive);

  SmallCollective(Communicator& communicator, int rank, int size, Primitive primitive)
      : communicator_(communicator), rank_(rank), size_(size), primitive_(std::move(primitive)) {}

  /// Does all the work.
  void wait(const Deadline& deadline) override;

 private:
  void all_reduce(const Deadline& deadline);
  void all_gather(const Deadline& deadline);
  std::unique_ptr<Work> start(Primitive::Kind kind, const at::Tensor& tensor, int peer,
                              const Deadline& deadline);

  Communicator& communicator_;
  int rank_;
  int size_;
  Primitive primitive_;
};

}  // namespace rankmesh::detail
