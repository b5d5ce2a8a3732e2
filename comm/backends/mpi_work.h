#pragma once

#include "rankmesh/comm/backends/mpi_requests.h"
#include "rankmesh/comm/core/communicator.h"

namespace rankmesh::detail {

/// One member's end of an MPI communicator.
struct MpiMember {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  std::atomic<bool> aborted = false;
};

/// A primitive as nonblocking MPI calls, which wait() makes and sees through.
class MpiWork final : public Work {
 public:
  MpiWork(const MpiMember& self, Primitive primitive)
      : self_(self), primitive_(std::move(primitive)) {}

  void wait(const Deadline& deadline) override;

 private:
  void run(MpiRequests& requests);
  /// To every member, if there is no `root`. `out` may be `in`, and is unused off the root.
  void reduce(MpiRequests& requests, const at::Tensor& in, const at::Tensor& out,
              std::optional<int> root) const;
  void reduce_scatter(MpiRequests& requests) const;
  void gather_or_scatter(MpiRequests& requests);
  void all_to_all(MpiRequests& requests) const;

  const MpiMember& self_;
  Primitive primitive_;
  at::Tensor staging_;
};

}  // namespace rankmesh::detail
