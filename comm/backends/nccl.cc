#include "rankmesh/comm/backends/nccl.h"

#include <atomic>
#include <future>
#include <mutex>
#include <utility>

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "rankmesh/comm/backends/issue.h"
#include "rankmesh/comm/control/thread.h"
#include "rankmesh/comm/core/failure.h"
#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using c10d::ProcessGroupNCCL;

/// libtorch's watchdog ends the process at its timeout. Ours comes first, to throw or to explain.
constexpr Duration kWatchdogLag = 10s;
constexpr Duration kTimeToAbort = 5s;

class NcclWork final : public Work {
 public:
  NcclWork(const ProcessGroupNCCL::WorkNCCL& work, bool timed)
      : work_(c10::make_intrusive<ProcessGroupNCCL::WorkNCCL>(work)),
        timed_(timed),
        captured_(c10::cuda::currentStreamCaptureStatusMayInitCtx() !=
                  c10::cuda::CaptureStatus::None) {}

  void wait(const Deadline& /*deadline*/) override { work_->wait(); }

  bool done() override {
    if (captured_) return true;
    // Otherwise a query from here would spoil a graph that another thread is capturing.
    const c10::cuda::CUDAStreamCaptureModeGuard guard(cudaStreamCaptureModeRelaxed);
    return work_->isCompleted();
  }

  std::optional<std::string> error() override {
    try {
      if (const std::exception_ptr failure = work_->exception()) std::rethrow_exception(failure);
      return std::nullopt;
    } catch (const std::exception& failure) {
      return cause_of(failure);
    }
  }

  std::optional<std::chrono::nanoseconds> duration() override {
    if (!timed_ || captured_) return std::nullopt;
    const c10::cuda::CUDAStreamCaptureModeGuard guard(cudaStreamCaptureModeRelaxed);
    return std::chrono::duration_cast<std::chrono::nanoseconds>(
        std::chrono::duration<double, std::milli>(work_->getDuration()));
  }

 private:
  /// A copy has the events but not the outputs, so watching it keeps no tensor alive.
  c10::intrusive_ptr<ProcessGroupNCCL::WorkNCCL> work_;
  bool timed_;
  bool captured_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(c10::intrusive_ptr<ProcessGroupNCCL> backend, c10::Device device,
                   Duration timeout)
      : backend_(std::move(backend)), device_(device), timeout_(timeout) {}

  std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                              const Deadline& deadline) override {
    const std::scoped_lock lock(launching_);
    if (aborted_) throw AbortedError("aborted");
    try {
      // NCCL ignores an operation's own timeout, and gives it the one that the group has then.
      backend_->setTimeout(deadline.remaining() + kWatchdogLag);
      const c10::intrusive_ptr<c10d::Work> work = launch(primitives);
      backend_->setTimeout(timeout_);
      return std::make_unique<NcclWork>(dynamic_cast<const ProcessGroupNCCL::WorkNCCL&>(*work),
                                        timing_);
    } catch (const c10::DistBackendError& error) {
      throw PeerError(cause_of(error));
    }
  }

  void set_timeout(Duration timeout) override {
    const std::scoped_lock lock(launching_);
    timeout_ = timeout;
    backend_->setTimeout(timeout);
  }

  /// libtorch cannot stop again.
  void start_timing() override {
    const std::scoped_lock lock(launching_);
    if (!aborted_ && !std::exchange(timing_, true)) backend_->enableCollectivesTiming();
  }

  void abort() override {
    if (!aborted_.exchange(true)) within(kTimeToAbort, &ProcessGroupNCCL::abort);
  }

  void close() override {
    const std::scoped_lock lock(launching_);
    if (!aborted_ && !within(timeout_, &ProcessGroupNCCL::shutdown)) abort();
    aborted_ = true;
    Thread("rankmesh-close", [backend = std::move(backend_)](const std::stop_token&) {
    }).stop(kTimeToAbort);
  }

  c10d::Backend* backend() const override { return backend_.get(); }

 private:
  c10::intrusive_ptr<c10d::Work> launch(std::span<const Primitive> primitives) {
    if (!primitives.front().is_transfer())
      return issue(*backend_, primitives.front(), c10d::kUnsetTimeout);
    // Even one transfer is coalesced, or c10d would make a second communicator for the pair.
    backend_->startCoalescing();
    for (const Primitive& transfer : primitives) issue(*backend_, transfer, c10d::kUnsetTimeout);
    return backend_->endCoalescing();
  }

  /// Whether `step`, which can block on a peer, succeeded in time.
  bool within(Duration patience, void (ProcessGroupNCCL::*step)()) {
    const auto task =
        std::make_shared<std::packaged_task<void()>>([backend = backend_, device = device_, step] {
          const c10::cuda::CUDAGuard guard(device);
          ((*backend).*step)();
        });
    std::future<void> result = task->get_future();
    if (!Thread("rankmesh-close", [task](const std::stop_token&) { (*task)(); }).stop(patience))
      return false;
    try {
      result.get();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  c10::intrusive_ptr<ProcessGroupNCCL> backend_;
  c10::Device device_;
  std::mutex launching_;
  Duration timeout_;
  bool timing_ = false;
  std::atomic<bool> aborted_ = false;
};

c10::intrusive_ptr<ProcessGroupNCCL::Options> options_for(const CommunicatorSpec& spec) {
  const NcclOptions& nccl = spec.nccl;
  auto options = ProcessGroupNCCL::Options::create(nccl.is_high_priority_stream.value_or(false));
  describe_to(*options, spec);
  ncclConfig_t& config = options->config;
  config.minCTAs = nccl.min_ctas.value_or(config.minCTAs);
  config.maxCTAs = nccl.max_ctas.value_or(config.maxCTAs);
  config.cgaClusterSize = nccl.cga_cluster_size.value_or(config.cgaClusterSize);
  // The config does not own the name, and the backend may outlive everything of ours.
  if (nccl.net_name) config.netName = strdup(nccl.net_name->c_str());
  return options;
}

/// NCCL connects each direction of a pair inside the first launch that uses it, which then blocks
/// until the peer launches too. Done here, no later send or receive blocks the host.
void open_both_directions(Communicator& link, const GroupInfo& ends, c10::Device device,
                          const Deadline& deadline) {
  const c10::cuda::CUDAStreamGuard own_stream(c10::cuda::getStreamFromPool(false, device.index()));
  const at::Tensor bytes = at::empty({2, 1}, at::TensorOptions(at::kByte).device(device));
  const std::array<Primitive, 2> transfers = {
      {{.kind = Primitive::Kind::kSend, .input = bytes[0], .peer = 1 - ends.rank},
       {.kind = Primitive::Kind::kRecv, .output = bytes[1], .peer = 1 - ends.rank}}};
  link.start(transfers, deadline)->wait(deadline);
}

}  // namespace

std::optional<std::string> why_no_nccl() {
  if (visible_gpus() > 0) return std::nullopt;
  return "no GPU is visible; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES";
}

int visible_gpus() {
  return c10::cuda::device_count();
}

Connect nccl_connector(c10::Device device) {
  return [device](const c10::intrusive_ptr<c10d::Store>& store, const CommunicatorSpec& spec,
                  const Deadline& deadline) {
    c10::cuda::set_device(device.index());
    auto backend = c10::make_intrusive<ProcessGroupNCCL>(store, spec.members.rank,
                                                         spec.members.size(), options_for(spec));
    backend->eagerConnectSingleDevice(device);
    auto communicator =
        std::make_shared<NcclCommunicator>(std::move(backend), device, spec.timeout);
    if (spec.is_link) open_both_directions(*communicator, spec.members, device, deadline);
    return communicator;
  };
}

}  // namespace rankmesh::detail
