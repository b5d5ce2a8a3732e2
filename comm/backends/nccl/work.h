#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <c10/cuda/CUDAStream.h>

#include "rankmesh/comm/backends/nccl/api.h"
#include "rankmesh/comm/core/device_communicator.h"

namespace rankmesh::detail {

/// What the launches on one NCCL communicator share. It outlives the communicator. Thread-safe.
class NcclState {
 public:
  /// One event is recorded before a launch and one after it. That tells a GPU which is stuck before
  /// a collective from one which waits in it.
  struct Events {
    cudaEvent_t before = nullptr;
    cudaEvent_t after = nullptr;
  };

  NcclState(ncclComm_t communicator, c10::cuda::CUDAStream stream)
      : communicator(communicator), stream(stream) {}
  NcclState(const NcclState&) = delete;
  NcclState& operator=(const NcclState&) = delete;
  ~NcclState();

  /// Used events if there are any, or else new ones on the current device.
  Events take_events(bool timed);
  void give_back(Events events, bool timed);

  /// NCCL's asynchronous error. Nothing, once the communicator is being ended.
  std::optional<std::string> error();

  const ncclComm_t communicator;  // NOLINT(misc-misplaced-const): the pointer is what is constant
  const c10::cuda::CUDAStream stream;  ///< for the launches that are not on the caller's
  /// Whoever ends the communicator sets this first, and then takes `in_use`.
  std::atomic<bool> is_closing = false;
  /// Held around any use of the communicator but a launch.
  std::mutex in_use;
  /// Held around a launch. That may block on a peer, so an abort does not wait long for it.
  std::timed_mutex launching;

 private:
  std::mutex mutex_;
  std::array<std::vector<Events>, 2> unused_;  // the second are the timed ones
};

/// One launch, between its two events.
class NcclWork final : public DeviceWork {
 public:
  NcclWork(std::shared_ptr<NcclState> state, bool timed, bool captured)
      : state_(std::move(state)),
        events_(state_->take_events(timed)),
        timed_(timed),
        captured_(captured) {}
  NcclWork(const NcclWork&) = delete;
  NcclWork& operator=(const NcclWork&) = delete;
  ~NcclWork() override { state_->give_back(events_, timed_); }

  /// Call these around the launch. `stream` is the one that it runs on, which begin() orders behind
  /// the `current` one.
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
  std::shared_ptr<NcclState> state_;
  NcclState::Events events_;
  bool timed_;
  bool captured_;
  std::atomic<bool> done_ = false;
};

/// Asks CUDA about an event without spoiling a graph that some thread is capturing.
cudaError_t query_event(cudaEvent_t event);

}  // namespace rankmesh::detail
