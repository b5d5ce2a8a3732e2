#include "rankmesh/comm/backends/nccl/nccl.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>

#include "rankmesh/comm/backends/backend.h"
#include "rankmesh/comm/backends/nccl/offload.h"
#include "rankmesh/comm/backends/nccl/work.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// The CUDA graphs that hold a communicator's kernels. NCCL does not end it while one is left.
class Graphs {
 public:
  /// Whether the current stream is being captured.
  bool note_if_capturing() {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    C10_CUDA_CHECK(
        cudaStreamGetCaptureInfo(c10::cuda::getCurrentCUDAStream(), &status, nullptr, &graph));
    if (status != cudaStreamCaptureStatusActive) return status != cudaStreamCaptureStatusNone;
    cudaUserObject_t share = nullptr;
    const auto drop = [](void* held) { delete static_cast<Share*>(held); };
    C10_CUDA_CHECK(
        cudaUserObjectCreate(&share, new Share(share_), drop, 1, cudaUserObjectNoDestructorSync));
    C10_CUDA_CHECK(cudaGraphRetainUserObject(graph, share, 1, cudaGraphUserObjectMove));
    return true;
  }

  /// CUDA reports the end of a graph a moment late.
  [[nodiscard]] bool any_left() const {
    for (const Deadline patience(50ms); share_.use_count() > 1 && !patience.expired();)
      std::this_thread::sleep_for(1ms);
    return share_.use_count() > 1;
  }

 private:
  using Share = std::shared_ptr<int>;
  Share share_ = std::make_shared<int>();
};

/// Keeps a communicator from being ended while NCCL is called on it behind libtorch's back.
struct BareUse {
  std::mutex mutex;
  bool is_over = false;
};

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(const CommunicatorSpec& spec)
      : backend_(c10::make_intrusive<NcclBackend>(spec)), device_(spec.members.device) {}

  std::string name() const override { return "nccl"; }

  void dial(const Rendezvous& rendezvous) {
    rendezvous.call_the_roll();
    c10::cuda::set_device(device_.index());
    backend_->connect(rendezvous.store());
    const CommunicatorSpec& spec = rendezvous.spec;
    if (spec.is_link) open_both_directions(1 - spec.members.rank, rendezvous.deadline);
  }

  std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                              const Deadline& /*deadline*/) override {
    return launch(primitives, /*async=*/true);
  }

  std::unique_ptr<Work> start_in_stream(std::span<const Primitive> primitives,
                                        const Deadline& deadline) override {
    return can_launch_in_stream(primitives) ? launch(primitives, /*async=*/false)
                                            : Communicator::start_in_stream(primitives, deadline);
  }

  bool connected() const override { return backend_->isInitialized(); }
  bool waits_block_host() const override { return backend_->waits_block_host(); }
  void set_timeout(Duration timeout) override { backend_->ProcessGroupNCCL::setTimeout(timeout); }
  void set_timing(bool on) override { backend_->set_timing(on); }

  /// NCCL releases the kernels at once. Then it waits for them to end, which may need the abort of
  /// other communicators, so that is left to close().
  void abort() override {
    if (!std::exchange(ending_, true))
      ender_ = on_own_thread([](NcclBackend& backend) { backend.ProcessGroupNCCL::abort(); });
    aborted_ = true;
  }

  /// Releasing the kernel would let the program compute on garbage, so by default it ends.
  void give_up(const std::string& why) override {
    const c10d::ErrorHandlingMode mode = backend_->error_handling();
    if (mode == c10d::CleanUpOnly) abort();
    if (mode == c10d::CleanUpOnly || mode == c10d::NoHandling) return;
    report_error("ending the process, since no call came to be thrown this: " + why);
    std::abort();
  }

  /// Its launches are done, or it has been aborted. Replays of a graph may still be running.
  void close() override {
    constexpr Duration kTimeToEnd = 5s;
    const bool in_graphs = graphs_.any_left();
    if (std::exchange(ending_, true)) {
      ender_.stop(in_graphs ? 100ms : kTimeToEnd);
    } else if (in_graphs) {
      // The graphs stay valid, and the communicator lasts as long as the process.
      std::ignore = c10::intrusive_ptr(backend_).release();
      on_own_thread([](NcclBackend& /*backend*/) {
        c10::cuda::device_synchronize();
      }).stop(backend_->getOptions()->timeout);
    } else {
      on_own_thread([](NcclBackend& backend) {
        backend.ProcessGroupNCCL::shutdown();
      }).stop(kTimeToEnd);
    }
    aborted_ = true;
  }

  Footprint footprint() override { return {suspendable_bytes(handle()), graphs_.any_left()}; }
  void suspend(const Deadline& deadline) override { with_members(suspend_nccl, deadline); }
  void resume(const Deadline& deadline) override { with_members(resume_nccl, deadline); }

  c10d::Backend* backend() const override { return nullptr; }

  c10d::Backend* in_front_of(c10d::Backend& front, c10d::Backend* last) override {
    if (last != nullptr) backend_->take_options(*last->getBackendOptions());
    backend_->set_front(front);
    return backend_.get();
  }

 private:
  std::unique_ptr<Work> launch(std::span<const Primitive> primitives, bool async) try {
    const std::scoped_lock lock(launching_);
    if (aborted_) throw AbortedError("aborted");
    const bool captured = graphs_.note_if_capturing();
    return nccl_work(backend_, *backend_->launch(primitives, async), captured);
  } catch (const c10::DistBackendError& error) {
    throw PeerError(cause_of(error));
  }

  /// NCCL connects each direction of a pair inside the first launch that uses it, which then blocks
  /// until the peer launches too. Done here, no later send or receive blocks the host.
  void open_both_directions(int peer, const Deadline& deadline) {
    const c10::cuda::CUDAStreamGuard own_stream(backend_->stream());
    const at::Tensor nothing = at::empty({0}, at::TensorOptions(at::kByte).device(device_));
    const std::array<Primitive, 2> transfers = {
        {{.kind = Primitive::Kind::kSend, .input = nothing, .peer = peer},
         {.kind = Primitive::Kind::kRecv, .output = nothing, .peer = peer}}};
    const std::unique_ptr<Work> work = start(transfers, deadline);
    while (!work->done()) {
      if (deadline.expired()) throw timeout_error(deadline);
      std::this_thread::sleep_for(100us);
    }
    work->retire();
  }

  [[nodiscard]] void* handle() const {
    const c10::cuda::CUDAGuard on_device(device_);
    return reinterpret_cast<void*>(backend_->getCommPtr());  // NOLINT(performance-no-int-to-ptr)
  }

  /// For a step that waits for the other members. An abort would free the communicator under it,
  /// so if it never ends, both are left behind.
  void with_members(void (*step)(void*), const Deadline& deadline) {
    const auto task = std::make_shared<std::packaged_task<void()>>(
        [step, communicator = handle(), backend = backend_, device = device_, use = use_] {
          const std::scoped_lock lock(use->mutex);
          if (use->is_over) throw AbortedError("aborted");
          c10::cuda::set_device(device.index());
          step(communicator);
        });
    std::future<void> done = task->get_future();
    const Thread thread("rankmesh-dial", [task](const std::stop_token& /*stop*/) { (*task)(); });
    while (done.wait_for(10ms) != std::future_status::ready) {
      if (aborted_) throw AbortedError("aborted");
      if (deadline.expired()) throw timeout_error(deadline);
    }
    done.get();
  }

  /// For the last step, which can block on a peer, or on a kernel.
  Thread on_own_thread(void (*step)(NcclBackend&)) {
    return {"rankmesh-close", [backend = backend_, device = device_, use = use_,
                               step](const std::stop_token& /*stop*/) {
              const std::scoped_lock lock(use->mutex);
              use->is_over = true;
              try {
                c10::cuda::set_device(device.index());
                step(*backend);
              } catch (const std::exception& error) {
                report_error(fmt::format("the NCCL communicator of {} did not end cleanly: {}",
                                         backend->getGroupDesc(), cause_of(error)));
              }
            }};
  }

  const c10::intrusive_ptr<NcclBackend> backend_;
  c10::Device device_;
  std::mutex launching_;
  Graphs graphs_;
  std::shared_ptr<BareUse> use_ = std::make_shared<BareUse>();
  std::atomic<bool> aborted_ = false;

  // The group aborts and closes from one thread at a time.
  bool ending_ = false;
  Thread ender_;
};

/// libtorch takes the rank of the process's first ProcessGroupNCCL for its global one.
void tell_libtorch_the_global_rank(const GroupInfo& world) {
  static std::once_flag told;
  std::call_once(told, [&] {
    c10::make_intrusive<NcclBackend>(CommunicatorSpec{.members = world, .timeout = kMaxTimeout});
  });
}

Transport nccl_transport(const BackendContext& context) {
  tell_libtorch_the_global_rank(context.world);
  return [directory =
              context.directory](const CommunicatorSpec& spec) -> std::shared_ptr<Communicator> {
    auto nccl = std::make_shared<NcclCommunicator>(spec);
    if (spec.members.size() == 1) return nccl;
    const auto dial = [nccl](const Rendezvous& rendezvous) {
      nccl->dial(rendezvous);
      return nccl;
    };
    return lazy_communicator("nccl", directory.value(), dial, spec, nccl);
  };
}

/// Writes libtorch's flight recorder where its own watchdog would. Returns within a second.
void dump_flight_recorder(const GroupInfo& world) {
  if (!c10d::getCvarBool(c10d::TORCH_NCCL_DUMP_ON_TIMEOUT, true)) return;
  // It queries the GPU, which may hang. Stack traces would need Python's lock.
  const Thread writer("rankmesh-dump", [world](const std::stop_token& /*stop*/) {
    try {
      c10::cuda::set_device(world.device.index());
      cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
      C10_CUDA_CHECK(cudaThreadExchangeStreamCaptureMode(&relaxed));
      c10d::DebugInfoWriter::getWriter(world.rank).write(c10d::dump_nccl_trace(true, false, false));
    } catch (const std::exception& error) {
      report_error("cannot dump NCCL's flight recorder: " + cause_of(error));
    }
  });
}

}  // namespace

std::optional<std::string> why_no_nccl() {
  if (visible_gpus() > 0) return std::nullopt;
  return "no GPU is visible; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES";
}

int visible_gpus() {
  return c10::cuda::device_count();
}

Backend nccl_backend() {
  return {nccl_transport, why_no_nccl(), dump_flight_recorder};
}

}  // namespace rankmesh::detail
