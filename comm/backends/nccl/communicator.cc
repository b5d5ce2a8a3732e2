#include "rankmesh/comm/backends/nccl/communicator.h"

#include <utility>

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "rankmesh/comm/backends/common/abandonable.h"
#include "rankmesh/comm/backends/nccl/launcher.h"
#include "rankmesh/comm/backends/nccl/memory.h"
#include "rankmesh/comm/backends/nccl/torch_backend.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/log.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

// NCCL_SUSPEND_MEM and ncclStatGpuMemSuspend, which older headers lack.
constexpr int kSuspendMemory = 1;
constexpr int kSuspendableBytes = 0;

/// How long closing waits for the other members to close too, and then for NCCL to destroy the
/// communicator.
constexpr Duration kCloseBarrierTimeout = 5s;
constexpr Duration kDestroyTimeout = 5s;

/// Aborts or destroys a communicator. It owns everything that this needs, because it runs on a
/// thread that may be left behind.
struct Teardown {
  c10::intrusive_ptr<TorchNcclBackend> backend;
  std::shared_ptr<NcclState> state;  ///< It is null if the group never connected the communicator.
  CommunicatorSpec spec;
  std::shared_ptr<ConnectBarrier> connect_barrier;
  bool is_suspended = false;

  /// NCCL releases the communicator's kernels at once. It then waits for them to end, which may
  /// happen only after other communicators have been aborted too.
  void abort() const {
    if (!state) return backend->TorchNccl::abort();
    // A launch that is not blocked on a peer finishes within this time, and no new one can start.
    const std::unique_lock launching(state->launching, 100ms);
    const std::scoped_lock lock(state->in_use);
    backend->TorchNccl::abort();
  }

  void destroy() const {
    if (!state) return backend->TorchNccl::shutdown();
    // From NCCL 2.31.2 on, destroying waits for the other members on this host, and hangs if one of
    // them has aborted. A suspended communicator needs all members too: NCCL leaks its memory
    // unless it is resumed first. So in both cases, abort unless all members are closing.
    const bool needs_members = nccl_api().version >= NCCL_VERSION(2, 31, 2) || is_suspended;
    if (needs_members && !all_members_close()) return abort();
    const std::scoped_lock lock(state->in_use);
    if (is_suspended)
      finish_nccl_call(nccl_api().CommResume(state->communicator), state->communicator, false);
    backend->TorchNccl::shutdown();
  }

  /// Returns whether all members reached the close in time. Even if it returns false, it has waited
  /// long enough for the data that this member sent to leave.
  [[nodiscard]] bool all_members_close() const {
    constexpr Duration kTimeToFlush = 500ms;
    const Deadline deadline(kCloseBarrierTimeout);
    try {
      connect_barrier->arrive("nccl/close/" + spec.key(), spec.members.ranks, "", deadline);
      return true;
    } catch (const Error&) {
      std::this_thread::sleep_until(deadline.start() + kTimeToFlush);
      return false;
    }
  }
};

class NcclCommunicator final : public DeviceCommunicator {
 public:
  NcclCommunicator(const CommunicatorSpec& spec, const std::optional<PeerDiscovery>& discovery)
      : spec_(spec),
        connect_barrier_(discovery ? discovery->connect_barrier : nullptr),
        backend_(c10::make_intrusive<TorchNcclBackend>(spec, store_for(discovery))) {}

  std::string name() const override { return "nccl"; }

  /// Creates NCCL's communicator, once all members have come. It runs on the connecting thread.
  void establish(const ConnectContext& connecting) {
    const std::stop_callback give_up(connecting.stop, [&] { stop_connecting_.request_stop(); });
    connecting.require_store();
    const bool is_high_priority = backend_->options().is_high_priority_stream ||
                                  c10d::getCvarBool(c10d::TORCH_NCCL_HIGH_PRIORITY, false);
    try {
      launcher_.emplace(spec_.members,
                        std::make_shared<NcclState>(
                            backend_->connect(), c10::cuda::getStreamFromPool(is_high_priority)));
    } catch (const std::exception& failure) {
      throw_if_out_of_memory(failure, spec_.members);
      throw;
    }
    if (spec_.is_link) open_both_directions(connecting);
  }

  std::shared_ptr<DeviceWork> launch(const DeviceLaunch& launch) override {
    return launcher_->launch(launch);
  }

  bool connected() const override { return backend_->is_connected(); }
  bool waits_block_host() const override { return waits_block_host_; }
  void set_timeout(Duration timeout) override { backend_->options().timeout = timeout; }

  void abort() override {
    aborted_ = true;
    if (!std::exchange(teardown_started_, true))
      teardown_thread_ = start_teardown(&Teardown::abort);
  }

  /// The communicator's launches are done by now, but replays of a CUDA graph may still be running.
  /// So one that a graph uses is not destroyed.
  void begin_closing() override {
    if (!teardown_started_ && !is_in_a_graph()) {
      teardown_started_ = true;
      teardown_thread_ = start_teardown(&Teardown::destroy);
    }
  }

  void close() override {
    begin_closing();
    if (std::exchange(teardown_started_, true)) {
      teardown_thread_.stop(is_in_a_graph() ? 100ms : kCloseBarrierTimeout + kDestroyTimeout);
    } else {
      // A CUDA graph still uses the communicator. Leak it, so that the graph stays valid, and only
      // wait for the replays that are running.
      std::ignore = c10::intrusive_ptr(backend_).release();
      Thread("rankmesh-close", [device = device()](const std::stop_token& /*stop*/) {
        c10::cuda::set_device(device.index());
        c10::cuda::device_synchronize();
      }).stop(backend_->options().timeout);
    }
    aborted_ = true;
  }

  Footprint footprint() override {
    if (!launcher_) return {.can_offload = true};
    NcclState& state = *launcher_->state();
    std::uint64_t bytes = 0;
    const std::scoped_lock lock(state.in_use);
    if (nccl_api().CommMemStats != nullptr && !state.is_closing)
      nccl_api().CommMemStats(state.communicator, kSuspendableBytes, &bytes);
    return {bytes > 0, is_in_a_graph()};
  }

  void suspend(const Deadline& deadline) override {
    if (is_suspended_) return;
    run_collective_step([](ncclComm_t own) { return nccl_api().CommSuspend(own, kSuspendMemory); },
                        deadline);
    is_suspended_ = true;
  }

  void resume(const Deadline& deadline) override {
    if (!is_suspended_) return;
    run_collective_step(
        [](ncclComm_t own) {
          make_room_for_nccl();
          return nccl_api().CommResume(own);
        },
        deadline);
    is_suspended_ = false;
  }

  c10d::Backend* in_front_of(c10d::Backend& front, c10d::Backend* last) override {
    if (last != nullptr) backend_->take_options(*last->getBackendOptions());
    backend_->set_front(front);
    return backend_.get();
  }

 private:
  [[nodiscard]] at::Device device() const { return spec_.members.device; }
  [[nodiscard]] bool is_in_a_graph() const { return launcher_ && launcher_->is_in_a_graph(); }

  /// Returns the store through which torch's class connects. It has no timeout of its own: the
  /// caller that waits for the connection keeps the deadline, and cancels the store's waits when it
  /// gives up.
  c10::intrusive_ptr<c10d::Store> store_for(const std::optional<PeerDiscovery>& discovery) {
    if (spec_.members.size() == 1) return c10::make_intrusive<c10d::HashStore>();
    return discovery.value()
        .store.under("nccl/" + spec_.key())
        .as_torch(kMaxTimeout, stop_connecting_.get_token());
  }

  /// Sends an empty message each way over a link. NCCL connects each direction inside the first
  /// launch that uses it, which blocks until the peer launches too. After this, no send or receive
  /// blocks the host.
  void open_both_directions(const ConnectContext& connecting) {
    const c10::cuda::CUDAStreamGuard own_stream(launcher_->state()->stream);
    const at::Tensor nothing = at::empty({0}, at::TensorOptions(at::kByte).device(device()));
    const int peer = 1 - spec_.members.rank;
    const std::array<Primitive, 2> transfers = {
        {{.kind = Primitive::Kind::kSend, .input = nothing, .peer = peer},
         {.kind = Primitive::Kind::kRecv, .output = nothing, .peer = peer}}};
    // No caller has this communicator yet, so after a failure only this function can release its
    // kernel.
    auto abort_if_thrown = c10::make_scope_exit([&] { abort(); });
    const std::stop_callback release(connecting.stop, [&] { abort(); });
    const std::shared_ptr<DeviceWork> work =
        launch({transfers, launcher_->state()->stream, connecting.deadline});
    while (!work->done()) {
      if (const auto error = work->error()) throw PeerError(*error);
      if (connecting.deadline.expired()) throw timeout_error(connecting.deadline);
      std::this_thread::sleep_for(100us);
    }
    abort_if_thrown.release();
  }

  /// Runs an NCCL call that blocks until the other members make it too. Aborting would free the
  /// communicator while the call uses it, so if the call never returns, its thread and the
  /// communicator are both left behind. A group of one skips the call, since it has no memory worth
  /// offloading.
  void run_collective_step(ncclResult_t (*step)(ncclComm_t), const Deadline& deadline) {
    if (!launcher_) return;
    const auto run = [step, state = launcher_->state(), backend = backend_,
                      members = spec_.members] {
      const std::scoped_lock lock(state->in_use);
      if (state->is_closing) throw AbortedError("aborted");
      c10::cuda::set_device(members.device.index());
      try {
        finish_nccl_call(step(state->communicator), state->communicator, state->is_closing);
      } catch (const PeerError& failure) {
        throw_if_out_of_memory(failure, members);
        throw;
      }
    };
    run_abandonable(run, aborted_, deadline, Thread::kJoinTimeout);
  }

  /// Runs `step` on a thread of its own, because it can block on a peer or on a kernel.
  Thread start_teardown(void (Teardown::*step)() const) {
    const Teardown teardown{backend_, launcher_ ? launcher_->state() : nullptr, spec_,
                            connect_barrier_, is_suspended_};
    if (teardown.state) teardown.state->is_closing = true;
    return {"rankmesh-close", [teardown, step](const std::stop_token& /*stop*/) {
              try {
                c10::cuda::set_device(teardown.spec.members.device.index());
                if (teardown.backend->is_connected()) std::invoke(step, teardown);
              } catch (const std::exception& error) {
                report_error(fmt::format("the NCCL communicator of {} did not end cleanly: {}",
                                         teardown.spec.members.name, cause_of(error)));
              }
            }};
  }

  const CommunicatorSpec spec_;
  const std::shared_ptr<ConnectBarrier> connect_barrier_;
  const bool waits_block_host_ = c10d::getCvarBool(c10d::TORCH_NCCL_BLOCKING_WAIT, false);
  std::stop_source stop_connecting_;
  const c10::intrusive_ptr<TorchNcclBackend> backend_;
  std::optional<NcclLauncher> launcher_;  // It is set on connecting. A group of one never has one.
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> is_suspended_ = false;

  // These need no lock, because the group calls abort() and close() from one thread at a time.
  bool teardown_started_ = false;
  Thread teardown_thread_;
};

}  // namespace

std::shared_ptr<DeviceCommunicator> nccl_communicator(
    const CommunicatorSpec& spec, const std::optional<PeerDiscovery>& discovery,
    const std::optional<NcclSubstitute>& substitute) {
  auto nccl = std::make_shared<NcclCommunicator>(spec, discovery);
  if (spec.members.size() == 1) return nccl;
  const auto establish =
      [nccl, substitute](const ConnectContext& connecting) -> std::shared_ptr<DeviceCommunicator> {
    c10::cuda::set_device(connecting.spec.members.device.index());
    // Do this before the barrier, so that members which share a GPU all make room first.
    make_room_for_nccl();
    const auto told = connecting.wait_for_members(substitute ? substitute->introduce() : "");
    if (auto other = substitute ? substitute->connect(connecting, told) : nullptr) return other;
    nccl->establish(connecting);
    return nccl;
  };
  return lazy_device_communicator("nccl", discovery.value(), establish, spec, nccl);
}

}  // namespace rankmesh::detail
