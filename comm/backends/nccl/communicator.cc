#include "rankmesh/comm/backends/nccl/communicator.h"

#include <future>
#include <utility>

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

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

/// How long a communicator waits for its other members to close too, and then for NCCL to end it.
constexpr Duration kTimeToMeet = 5s;
constexpr Duration kTimeToEnd = 5s;

/// All that is needed to end a communicator, on a thread that may be left behind.
struct Ending {
  c10::intrusive_ptr<TorchNcclBackend> backend;
  std::shared_ptr<NcclState> state;  ///< null if it was never connected by its group
  CommunicatorSpec spec;
  std::shared_ptr<ConnectBarrier> connect_barrier;
  bool is_suspended = false;

  /// NCCL releases the kernels at once. Then it waits for them to end, which may need the abort of
  /// other communicators.
  void abort() const {
    if (!state) return backend->TorchNccl::abort();
    // A launch that is not blocked on a peer is over by then, and no other starts.
    const std::unique_lock launching(state->launching, 100ms);
    const std::scoped_lock lock(state->in_use);
    backend->TorchNccl::abort();
  }

  void destroy() const {
    if (!state) return backend->TorchNccl::shutdown();
    // From 2.31.2, destroying waits for the host's other members, and for ever if one of them has
    // aborted. NCCL would also leak the memory of a suspended one, and resuming needs them all.
    const bool needs_members = nccl_api().version >= NCCL_VERSION(2, 31, 2) || is_suspended;
    if (needs_members && !all_members_close()) return abort();
    const std::scoped_lock lock(state->in_use);
    if (is_suspended)
      finish_nccl_call(nccl_api().CommResume(state->communicator), state->communicator, false);
    backend->TorchNccl::shutdown();
  }

  /// If they do not, it has still waited long enough for what this member sent to leave.
  [[nodiscard]] bool all_members_close() const {
    constexpr Duration kTimeToFlush = 500ms;
    const Deadline deadline(kTimeToMeet);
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

  void dial(const ConnectContext& connecting) {
    const std::stop_callback give_up(connecting.stop, [&] { dialing_.request_stop(); });
    c10::cuda::set_device(device().index());
    // Before the roll call, so that members which share a GPU have all made room by its end.
    make_room_for_nccl();
    connecting.wait_for_members();
    connecting.require_store();
    const bool is_urgent = backend_->options().is_high_priority_stream ||
                           c10d::getCvarBool(c10d::TORCH_NCCL_HIGH_PRIORITY, false);
    try {
      launcher_.emplace(spec_.members,
                        std::make_shared<NcclState>(backend_->connect(),
                                                    c10::cuda::getStreamFromPool(is_urgent)));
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
    if (!std::exchange(ending_, true)) ender_ = end_on_own_thread(&Ending::abort);
  }

  /// Its launches are done, but replays of a graph may still be running.
  void begin_closing() override {
    if (!ending_ && !is_in_a_graph()) {
      ending_ = true;
      ender_ = end_on_own_thread(&Ending::destroy);
    }
  }

  void close() override {
    begin_closing();
    if (std::exchange(ending_, true)) {
      ender_.stop(is_in_a_graph() ? 100ms : kTimeToMeet + kTimeToEnd);
    } else {
      // The graphs stay valid, and the communicator lasts as long as the process.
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
    if (nccl_api().CommMemStats != nullptr && !state.is_ending)
      nccl_api().CommMemStats(state.communicator, kSuspendableBytes, &bytes);
    return {bytes > 0, is_in_a_graph()};
  }

  void suspend(const Deadline& deadline) override {
    if (is_suspended_) return;
    with_members([](ncclComm_t own) { return nccl_api().CommSuspend(own, kSuspendMemory); },
                 deadline);
    is_suspended_ = true;
  }

  void resume(const Deadline& deadline) override {
    if (!is_suspended_) return;
    with_members(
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

  /// Whoever waits for the connection keeps the deadline, and then stops the store's waits.
  c10::intrusive_ptr<c10d::Store> store_for(const std::optional<PeerDiscovery>& discovery) {
    if (spec_.members.size() == 1) return c10::make_intrusive<c10d::HashStore>();
    return discovery.value()
        .store.under("nccl/" + spec_.key())
        .as_torch(kMaxTimeout, dialing_.get_token());
  }

  /// NCCL connects each direction of a pair inside the first launch that uses it, which then blocks
  /// until the peer launches too. Done here, no later send or receive blocks the host.
  void open_both_directions(const ConnectContext& connecting) {
    const c10::cuda::CUDAStreamGuard own_stream(launcher_->state()->stream);
    const at::Tensor nothing = at::empty({0}, at::TensorOptions(at::kByte).device(device()));
    const int peer = 1 - spec_.members.rank;
    const std::array<Primitive, 2> transfers = {
        {{.kind = Primitive::Kind::kSend, .input = nothing, .peer = peer},
         {.kind = Primitive::Kind::kRecv, .output = nothing, .peer = peer}}};
    // Nobody else has this communicator yet, so its kernel must be released from here.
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

  /// For a step that waits for the other members. An abort would free the communicator under it,
  /// so if it never ends, both are left behind. A group of one has nothing worth offloading.
  void with_members(ncclResult_t (*step)(ncclComm_t), const Deadline& deadline) {
    if (!launcher_) return;
    const auto task = std::make_shared<std::packaged_task<void()>>(
        [step, state = launcher_->state(), backend = backend_, members = spec_.members] {
          const std::scoped_lock lock(state->in_use);
          if (state->is_ending) throw AbortedError("aborted");
          c10::cuda::set_device(members.device.index());
          try {
            finish_nccl_call(step(state->communicator), state->communicator, state->is_ending);
          } catch (const PeerError& failure) {
            throw_if_out_of_memory(failure, members);
            throw;
          }
        });
    std::future<void> done = task->get_future();
    const Thread thread("rankmesh-dial", [task](const std::stop_token& /*stop*/) { (*task)(); });
    while (done.wait_for(10ms) != std::future_status::ready) {
      if (aborted_) throw AbortedError("aborted");
      if (deadline.expired()) throw timeout_error(deadline);
    }
    done.get();
  }

  /// The last step can block on a peer, or on a kernel.
  Thread end_on_own_thread(void (Ending::*step)() const) {
    const Ending ending{backend_, launcher_ ? launcher_->state() : nullptr, spec_, connect_barrier_,
                        is_suspended_};
    if (ending.state) ending.state->is_ending = true;
    return {"rankmesh-close", [ending, step](const std::stop_token& /*stop*/) {
              try {
                c10::cuda::set_device(ending.spec.members.device.index());
                if (ending.backend->is_connected()) std::invoke(step, ending);
              } catch (const std::exception& error) {
                report_error(fmt::format("the NCCL communicator of {} did not end cleanly: {}",
                                         ending.spec.members.name, cause_of(error)));
              }
            }};
  }

  const CommunicatorSpec spec_;
  const std::shared_ptr<ConnectBarrier> connect_barrier_;
  const bool waits_block_host_ = c10d::getCvarBool(c10d::TORCH_NCCL_BLOCKING_WAIT, false);
  std::stop_source dialing_;
  const c10::intrusive_ptr<TorchNcclBackend> backend_;
  std::optional<NcclLauncher> launcher_;  // once it is connected; a group of one has none
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> is_suspended_ = false;

  // The group aborts and closes from one thread at a time.
  bool ending_ = false;
  Thread ender_;
};

}  // namespace

std::shared_ptr<DeviceCommunicator> nccl_communicator(
    const CommunicatorSpec& spec, const std::optional<PeerDiscovery>& discovery) {
  auto nccl = std::make_shared<NcclCommunicator>(spec, discovery);
  if (spec.members.size() == 1) return nccl;
  const auto dial = [nccl](const ConnectContext& connecting) {
    nccl->dial(connecting);
    return nccl;
  };
  return lazy_device_communicator("nccl", discovery.value(), dial, spec, nccl);
}

}  // namespace rankmesh::detail
