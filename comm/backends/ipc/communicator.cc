#include "rankmesh/comm/backends/ipc/communicator.h"

#include <ATen/record_function.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "rankmesh/comm/backends/ipc/launcher.h"
#include "rankmesh/comm/backends/nccl/profiling.h"
#include "rankmesh/comm/backends/nccl/work.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail::ipc {

namespace {

using namespace std::chrono_literals;

/// How long the owner of the staging memory waits for the others to unmap it, after closing and
/// after an abort.
constexpr Duration kUnmapTimeout = 5s;
constexpr Duration kUnmapTimeoutIfAborted = 1s;
/// How long closing waits for all that, and for NCCL to close the bridges.
constexpr Duration kTeardownTimeout = 15s;

std::atomic<bool> made_a_communicator = false;

/// Everything that a communicator has on the GPU. Works and the thread that tears it down share it.
class IpcState final : public LaunchState {
 public:
  IpcState(const ConnectContext& connecting, const Layout& layout, std::unique_ptr<Staging> shared)
      : LaunchState(c10::cuda::getStreamFromPool(
            connecting.spec.nccl.is_high_priority_stream.value_or(false))),
        group(connecting.spec.members),
        bridges(layout, connecting),
        neighbours_(layout.members_on(layout.gpu_of(group.rank))),
        staging_(std::move(shared)) {
    launcher.emplace(group, layout, staging_.get(), bridges);
  }

  std::optional<std::string> error() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || is_closing) return std::nullopt;
    if (const auto seat = staging_ ? staging_->flags().lost_peer() : std::nullopt) {
      return fmt::format("lost a peer on the GPU: {} has ended, or has left the group",
                         group.describe(neighbours_[*seat]));
    }
    return bridges.error();
  }

  /// Refuses later launches, and keeps the peers from accepting data that an abort may spoil.
  void leave() {
    const std::scoped_lock lock(mutex_);
    is_closing = true;
    if (staging_) staging_->flags().leave();
  }

  /// Ends the waits of this member's streams, and frees everything. Call it once, after leave(). It
  /// blocks until the GPU is idle.
  void tear_down(Duration unmap_timeout) {
    const Deadline unmapped(unmap_timeout);
    c10::cuda::set_device(group.device.index());
    const c10::cuda::CUDAStreamCaptureModeGuard beside_captures(cudaStreamCaptureModeRelaxed);
    {
      // CUDA blocks a launch if its queue is full, and may then block other threads' calls too. So
      // a thread that never calls CUDA ends the waits.
      Thread releaser("rankmesh-release", [this](const std::stop_token& stop) {
        while (staging_ && sleep_for(200us, stop)) staging_->flags().release_waits();
      });
      bridges.close();
      const std::scoped_lock lock(launching);
      // This fails only if the GPU is broken, and then nothing runs on it any more.
      if (staging_ && cudaDeviceSynchronize() != cudaSuccess) cudaGetLastError();
      launcher.reset();
      releaser.stop(kMaxTimeout);
    }
    std::unique_lock lock(mutex_);
    const std::unique_ptr<Staging> last = std::move(staging_);
    lock.unlock();
    if (last) last->await_unmapping(unmapped);
  }

  const GroupInfo group;
  Bridges bridges;
  std::optional<Launcher> launcher;  ///< `launching` guards it.

 private:
  const std::vector<int> neighbours_;  // The member in each seat of this GPU.
  std::mutex mutex_;                   // It keeps `staging_` from being freed.
  std::unique_ptr<Staging> staging_;
};

class IpcCommunicator final : public DeviceCommunicator {
 public:
  explicit IpcCommunicator(std::shared_ptr<IpcState> state) : state_(std::move(state)) {}
  IpcCommunicator(const IpcCommunicator&) = delete;
  IpcCommunicator& operator=(const IpcCommunicator&) = delete;
  ~IpcCommunicator() override { abort(); }

  std::string name() const override { return "ipc"; }

  // A graph would replay the same values of the flags, which have moved on by then.
  std::optional<std::string> why_not_on(c10::Stream current) override {
    cudaStreamCaptureStatus status{};
    check_cuda(cudaStreamIsCapturing(c10::cuda::CUDAStream(current), &status));
    if (status == cudaStreamCaptureStatusNone) return std::nullopt;
    return "a CUDA graph cannot capture this call, because members of the group share a GPU and "
           "use CUDA IPC. Make the call outside the graph, or give each rank a GPU of its own";
  }

  std::shared_ptr<DeviceWork> launch(const DeviceLaunch& launch) override {
    if (const auto why = why_not_on(launch.current)) throw SetupError(*why);
    const std::scoped_lock lock(state_->launching);
    if (state_->is_closing) throw AbortedError("aborted");
    const c10::cuda::CUDAStream current(launch.current);
    const c10::cuda::CUDAStream stream = launch.in_stream ? current : state_->stream;
    auto work = std::make_shared<CudaWork>(state_, launch.timed, false);
    // All launches use the same staging memory, so they must run one after another.
    if (last_work_ && last_stream_ != stream) last_work_->order(stream, launch.deadline);
    work->begin(current, stream);

    // What is half enqueued would leave the members out of step.
    auto leave_if_thrown = c10::make_scope_exit([&] { state_->leave(); });
    const auto enqueue = [&] {
      const c10::cuda::CUDAStreamGuard on_stream(stream);
      const auto unseen = torch_private::leave_dispatch_modes();
      state_->launcher->enqueue({launch.primitives, stream, launch.deadline, launch.sequence});
    };
    if (at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
      issue_under_profiler(state_->group, launch, enqueue);
    } else {
      enqueue();
    }
    leave_if_thrown.release();

    work->end(stream);
    last_stream_ = stream;
    return last_work_ = work;
  }

  Footprint footprint() override { return {.is_disposable = true}; }

  void abort() override {
    state_->leave();
    state_->bridges.abort();
    start_teardown(kUnmapTimeoutIfAborted);
  }

  void begin_closing() override {
    state_->leave();
    start_teardown(kUnmapTimeout);
  }

  void close() override {
    begin_closing();
    teardown_thread_.stop(kTeardownTimeout);
  }

 private:
  void start_teardown(Duration unmap_timeout) {
    if (teardown_started_.exchange(true)) return;
    teardown_thread_ = {"rankmesh-close",
                        [state = state_, unmap_timeout](const std::stop_token& /*stop*/) {
                          state->tear_down(unmap_timeout);
                        }};
  }

  const std::shared_ptr<IpcState> state_;
  // LaunchState::launching guards these two.
  std::shared_ptr<CudaWork> last_work_;
  std::optional<c10::cuda::CUDAStream> last_stream_;
  std::atomic<bool> teardown_started_ = false;
  Thread teardown_thread_;
};

}  // namespace

std::shared_ptr<DeviceCommunicator> connect_communicator(const ConnectContext& connecting,
                                                         const Layout& layout,
                                                         std::unique_ptr<Staging> staging) {
  made_a_communicator = true;
  const auto state = std::make_shared<IpcState>(connecting, layout, std::move(staging));
  auto communicator = std::make_shared<IpcCommunicator>(state);
  const std::stop_callback give_up(connecting.stop, [&] { state->bridges.abort(); });
  state->bridges.connect(connecting.deadline);
  return communicator;
}

bool has_communicators() {
  return made_a_communicator.load(std::memory_order_relaxed);
}

}  // namespace rankmesh::detail::ipc
