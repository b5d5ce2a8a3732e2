#pragma once

#include <mpi.h>

#include <atomic>

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail {

/// Throws PeerError, with MPI's description of `code`, unless that is MPI_SUCCESS.
void check_mpi(int code);

/// A set of nonblocking MPI requests that one thread waits for together. MPI's own waits have no
/// timeout, so this polls.
class MpiRequests {
 public:
  MpiRequests(const Deadline& deadline, const std::atomic<bool>& aborted)
      : deadline_(deadline), aborted_(aborted) {}

  /// Returns the place for the request of one nonblocking call. It is valid until the next add().
  MPI_Request* add() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  /// Blocks until all requests are done. It throws TimeoutError at the deadline, AbortedError once
  /// `aborted` is set, and PeerError if MPI fails. After an exception, MPI may still use the
  /// buffers.
  void wait();

 private:
  Deadline deadline_;
  const std::atomic<bool>& aborted_;
  c10::SmallVector<MPI_Request, 2> requests_;
};

/// Expresses a number of bytes as an MPI count and datatype. MPI's counts have 32 bits, so a larger
/// size gets a derived datatype, which this object owns.
class MpiBytes {
 public:
  explicit MpiBytes(std::size_t bytes);
  MpiBytes(const MpiBytes&) = delete;
  MpiBytes& operator=(const MpiBytes&) = delete;
  ~MpiBytes();

  int count = 1;
  MPI_Datatype type = MPI_BYTE;
};

/// Returns the MPI datatype and operator that give the same result as torch's reduction.
std::pair<MPI_Datatype, MPI_Op> mpi_reduction(at::ScalarType dtype, ReduceOp op);

}  // namespace rankmesh::detail
