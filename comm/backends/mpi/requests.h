#pragma once

#include <mpi.h>

#include <atomic>

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail {

/// Throws PeerError unless `code` is MPI's success.
void check_mpi(int code);

/// Requests that are waited for together. MPI has no timeouts, so they are polled.
class MpiRequests {
 public:
  MpiRequests(const Deadline& deadline, const std::atomic<bool>& aborted)
      : deadline_(deadline), aborted_(aborted) {}

  /// Where the next nonblocking call puts its request.
  MPI_Request* add() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  /// Throws TimeoutError, AbortedError or PeerError, and then MPI may still use the buffers.
  void wait();

 private:
  Deadline deadline_;
  const std::atomic<bool>& aborted_;
  c10::SmallVector<MPI_Request, 2> requests_;
};

/// A number of bytes in MPI's terms, whose counts have 32 bits.
class MpiBytes {
 public:
  explicit MpiBytes(std::size_t bytes);
  MpiBytes(const MpiBytes&) = delete;
  MpiBytes& operator=(const MpiBytes&) = delete;
  ~MpiBytes();

  int count = 1;
  MPI_Datatype type = MPI_BYTE;
};

/// A primitive's reduction in MPI's terms.
std::pair<MPI_Datatype, MPI_Op> mpi_reduction(at::ScalarType dtype, ReduceOp op);

}  // namespace rankmesh::detail
