#pragma once

#include "rankmesh/comm/backends/mpi/requests.h"
#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail {

/// An MPI communicator, and this process's place in it.
struct MpiMember {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  std::atomic<bool> aborted = false;
};

/// Runs a primitive as nonblocking MPI calls. A transfer starts in the constructor, and a
/// collective starts in wait(). Both use the deadline that the constructor was given. `self` must
/// outlive the work.
class MpiWork final : public Work {
 public:
  MpiWork(const MpiMember& self, Primitive primitive, const Deadline& deadline);
  MpiWork(const MpiWork&) = delete;
  MpiWork& operator=(const MpiWork&) = delete;
  ~MpiWork() override;

  void wait(const Deadline& deadline) override;

 private:
  void run();
  /// Reduces to `root`, or to every member if there is no root. `out` may be `in`, and is unused on
  /// members that get no result.
  void reduce(const at::Tensor& in, const at::Tensor& out, std::optional<int> root);
  void reduce_scatter();
  void gather_or_scatter();
  void all_to_all();

  const MpiMember& self_;
  Primitive primitive_;
  at::Tensor staging_;
  MpiRequests requests_;
  bool finished_ = false;
};

}  // namespace rankmesh::detail
