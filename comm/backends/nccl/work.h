#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "rankmesh/comm/backends/nccl/api.h"
#include "rankmesh/comm/core/device_communicator.h"

namespace rankmesh::detail {

/// Throws as C10_CUDA_CHECK does. That macro calls into libtorch even after a success, and this
/// does not.
inline void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) [[unlikely]]
    C10_CUDA_CHECK(result);
}

/// The state that all launches on one communicator share. It may outlive the communicator. Any
/// thread may call its methods.
class LaunchState {
 public:
  /// One event is recorded before a launch and one after it. Together they show whether a GPU is
  /// stuck before a collective or is waiting inside it.
  struct Events {
    cudaEvent_t before = nullptr;
    cudaEvent_t after = nullptr;
  };

  explicit LaunchState(c10::cuda::CUDAStream stream) : stream(stream) {}
  LaunchState(const LaunchState&) = delete;
  LaunchState& operator=(const LaunchState&) = delete;
  virtual ~LaunchState();

  /// Returns a pair of events from the pool, or creates one on the current device if the pool is
  /// empty.
  Events take_events(bool timed);
  void give_back(Events events, bool timed);

  /// Returns why the launches in progress cannot finish, if that is known. It never blocks.
  virtual std::optional<std::string> error() = 0;

  const c10::cuda::CUDAStream stream;  ///< The stream for launches that do not run on the caller's.
  /// A thread that aborts or destroys the communicator sets this first.
  std::atomic<bool> is_closing = false;
  /// Hold this around a launch. A launch may block on a peer, so an abort waits only briefly for
  /// it.
  std::timed_mutex launching;

 private:
  std::mutex mutex_;
  std::array<std::vector<Events>, 2> unused_;  // Untimed events at index 0, timed ones at 1.
};

class NcclState final : public LaunchState {
 public:
  NcclState(ncclComm_t communicator, c10::cuda::CUDAStream stream)
      : LaunchState(stream), communicator(communicator) {}

  /// Returns NCCL's asynchronous error. Returns nothing if there is none, if another thread holds
  /// `in_use`, or if the communicator is being closed.
  std::optional<std::string> error() override;

  const ncclComm_t communicator;  // NOLINT(misc-misplaced-const): the pointer is what is constant
  /// Hold this around every use of the communicator except a launch.
  std::mutex in_use;
};

/// One launch, whose progress is read from the events before and after it.
class CudaWork final : public DeviceWork {
 public:
  CudaWork(std::shared_ptr<LaunchState> state, bool timed, bool captured)
      : state_(std::move(state)),
        events_(state_->take_events(timed)),
        timed_(timed),
        captured_(captured) {}
  CudaWork(const CudaWork&) = delete;
  CudaWork& operator=(const CudaWork&) = delete;
  ~CudaWork() override { state_->give_back(events_, timed_); }

  /// Call begin() before the launch and end() after it. `stream` is the stream that the launch runs
  /// on. begin() makes it wait for the work on the caller's stream, `current`.
  void begin(cudaStream_t current, cudaStream_t stream) const;
  void end(cudaStream_t stream) const;

  void order(c10::Stream current, const Deadline& deadline) override;
  bool done() override;
  bool reached() override;
  std::optional<std::string> error() override { return state_->error(); }
  std::optional<std::chrono::nanoseconds> duration() override;
  [[nodiscard]] bool is_captured() const override { return captured_; }
  c10::Stream stream() override { return state_->stream; }
  void extend() override { end(state_->stream); }

 private:
  std::shared_ptr<LaunchState> state_;
  LaunchState::Events events_;
  bool timed_;
  bool captured_;
  std::atomic<bool> done_ = false;
};

/// Calls cudaEventQuery in a way that does not invalidate a CUDA graph that some thread is
/// capturing.
cudaError_t query_event(cudaEvent_t event);

}  // namespace rankmesh::detail
