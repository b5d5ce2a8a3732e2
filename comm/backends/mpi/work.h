#pragma once

#include "rankmesh/comm/backends/mpi/requests.h"
#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail {

/// One member's end of an MPI communicator.
struct MpiMember {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  std::atomic<bool> aborted = false;
};

/// A primitive as nonblocking MPI calls. A transfer is posted at once, and a collective in wait().
class MpiWork final : public Work {
 public:
  MpiWork(const MpiMember& self, Primitive primitive, const Deadline& deadline);
  MpiWork(const MpiWork&) = delete;
  MpiWork& operator=(const MpiWork&) = delete;
  ~MpiWork() override;

  void wait(const Deadline& deadline) override;

 private:
  void run();
  /// To every member, if there is no `root`. `out` may be `in`, and is unused off the root.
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
