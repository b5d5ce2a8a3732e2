#include "rankmesh/comm/backends/nccl/work.h"

#include <mutex>
#include <utility>

#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

/// A copy has the launch's events but not its outputs, so watching it keeps no tensor alive.
class WatchedWork final : public c10d::ProcessGroupNCCL::WorkNCCL {
 public:
  explicit WatchedWork(const WorkNCCL& launched) : WorkNCCL(launched) {
    opTimeout_ = Deadline::never().timeout();
  }

  void end_behind(const c10::cuda::CUDAStream& stream) { ncclEndEvent_->record(stream); }
  [[nodiscard]] bool timed() const { return timingEnabled_; }
};

class NcclWork final : public Work {
 public:
  NcclWork(c10::intrusive_ptr<NcclBackend> backend,
           const c10d::ProcessGroupNCCL::WorkNCCL& launched, bool captured)
      : backend_(std::move(backend)),
        work_(c10::make_intrusive<WatchedWork>(launched)),
        captured_(captured) {}

  void wait(const Deadline& /*deadline*/) override {
    if (const auto cause = error()) throw PeerError(*cause);
    work_->synchronize();
  }

  bool done() override {
    if (captured_) return true;
    // A query takes on the communicator's error, which may be a later launch's.
    const std::scoped_lock lock(querying_);
    if (done_) return true;
    // Otherwise a query from here would spoil a graph that another thread is capturing.
    const c10::cuda::CUDAStreamCaptureModeGuard guard(cudaStreamCaptureModeRelaxed);
    return done_ = work_->isCompleted();
  }

  std::optional<std::string> error() override {
    try {
      if (const std::exception_ptr failure = work_->exception()) std::rethrow_exception(failure);
      return std::nullopt;
    } catch (const std::exception& failure) {
      return "lost a peer on the GPU: " + cause_of(failure);
    }
  }

  std::optional<std::chrono::nanoseconds> duration() override {
    if (!work_->timed() || captured_) return std::nullopt;
    const c10::cuda::CUDAStreamCaptureModeGuard guard(cudaStreamCaptureModeRelaxed);
    return std::chrono::duration_cast<std::chrono::nanoseconds>(
        std::chrono::duration<double, std::milli>(work_->getDuration()));
  }

  void retire() override try {
    if (!captured_ && !work_->exception()) backend_->retire(*work_);
  } catch (const std::exception& failure) {
    TORCH_WARN("rankmesh: the completion hook of an NCCL call failed: ", cause_of(failure));
  }

  c10::Stream stream() override { return backend_->stream(); }
  void extend() override { work_->end_behind(backend_->stream()); }

 private:
  c10::intrusive_ptr<NcclBackend> backend_;
  c10::intrusive_ptr<WatchedWork> work_;
  bool captured_;
  std::mutex querying_;
  bool done_ = false;
};

}  // namespace

std::unique_ptr<Work> nccl_work(c10::intrusive_ptr<NcclBackend> backend,
                                const c10d::ProcessGroupNCCL::WorkNCCL& launched, bool captured) {
  return std::make_unique<NcclWork>(std::move(backend), launched, captured);
}

}  // namespace rankmesh::detail
