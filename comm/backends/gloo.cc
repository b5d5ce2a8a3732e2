#include "rankmesh/comm/backends/gloo.h"

#include <sched.h>

#include <limits>
#include <utility>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "rankmesh/comm/backends/direct_collective.h"
#include "rankmesh/comm/backends/gloo_work.h"
#include "rankmesh/comm/backends/issue.h"
#include "rankmesh/comm/control/thread.h"
#include "rankmesh/comm/core/failure.h"
#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Primitive::Kind;

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(c10::intrusive_ptr<c10d::Backend> backend, std::shared_ptr<Watchdog> watchdog)
      : backend_(std::move(backend)), in_flight_(std::make_shared<InFlight>(std::move(watchdog))) {}

  std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                              const Deadline& deadline) override {
    const Primitive& primitive = primitives.front();
    if (!primitive.is_transfer())
      return start_collective(primitive, deadline.remaining() + kGlooTimeoutLag);
    try {
      const SigpipeGuard guard;
      return in_flight_->transfer(issue(*backend_, primitive, {}));
    } catch (const std::exception& error) {
      throw PeerError("lost a peer: " + cause_of(error));
    }
  }

  void set_timeout(Duration timeout) override { backend_->setTimeout(timeout); }

  void abort() override {
    in_flight_->abort([&] { close_sockets(); });
  }

  void close() override {
    // The destructor waits for a collective that a dead peer has left half done.
    Thread("rankmesh-close", [abandoned = in_flight_->take_abandoned(),
                              backend = std::move(backend_)](const std::stop_token&) {
    }).stop();
  }

  c10d::Backend* backend() const override { return backend_.get(); }

 private:
  std::unique_ptr<Work> start_collective(Primitive primitive, Duration timeout) {
    if (DirectCollective::takes(primitive, backend_->getSize()))
      return std::make_unique<DirectCollective>(*this, backend_->getRank(), backend_->getSize(),
                                                std::move(primitive));
    std::function<void()> finish;
    if (primitive.kind == Kind::kReduce && primitive.peer != backend_->getRank()) {
      // Gloo uses the other ranks' inputs as scratch space.
      primitive.output = primitive.input.clone();
    } else if (primitive.kind == Kind::kReduceScatter) {
      // This is how c10d does it too, but there it has no future and cannot be interrupted.
      const at::Tensor whole = primitive.input.clone();
      finish = [whole, part = primitive.output, rank = backend_->getRank()] {
        part.copy_(whole.narrow(0, rank * part.numel(), part.numel()));
      };
      primitive = {.kind = Kind::kAllReduce, .input = whole, .output = whole, .op = primitive.op};
    }
    return in_flight_->collective(*issue(*backend_, primitive, timeout), std::move(finish));
  }

  /// Gloo's abort() does nothing, but a receive that times out closes every socket of the group.
  void close_sockets() {
    constexpr int kUnusedTag = std::numeric_limits<int>::max();
    const SigpipeGuard guard;
    Tensors nothing = {at::empty({1}, at::kByte)};
    try {
      // One from any source neither dials a peer nor fails early on one that is gone.
      backend_->recvAnysource(nothing, kUnusedTag)->wait(1ms);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the timeout
    }
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  std::shared_ptr<InFlight> in_flight_;
};

/// Gloo's event thread spins on a lock that a sender holds, so it must not preempt that sender when
/// it wakes. It inherits the policy of the thread that makes the device.
auto make_device(const std::string& address, bool dials_on_demand) {
  const sched_param no_priority{};
  const bool normal = sched_getscheduler(0) == SCHED_OTHER;
  if (normal) sched_setscheduler(0, SCHED_BATCH, &no_priority);
  auto device = c10d::ProcessGroupGloo::createDeviceForHostname(address, dials_on_demand);
  if (normal) sched_setscheduler(0, SCHED_OTHER, &no_priority);
  return device;
}

}  // namespace

Connect gloo_connector(const std::string& address, const std::shared_ptr<Watchdog>& watchdog) {
  return [address, watchdog](const c10::intrusive_ptr<c10d::Store>& store,
                             const CommunicatorSpec& spec, const Deadline& deadline) {
    const auto options = c10d::ProcessGroupGloo::Options::create();
    describe_to(*options, spec);
    options->timeout = std::max<Duration>(deadline.remaining(), 1s);
    // A large group dials only the peers that its operations use.
    // A device of its own: a shared one crashes when a peer connects after a constructor gave up.
    options->devices = {make_device(address, spec.members.size() > kLargestFullMesh)};
    options->threads = spec.is_link ? 0 : 1;
    auto communicator = std::make_shared<GlooCommunicator>(
        c10::make_intrusive<c10d::ProcessGroupGloo>(store, spec.members.rank, spec.members.size(),
                                                    options),
        watchdog);
    communicator->set_timeout(spec.timeout);
    return communicator;
  };
}

}  // namespace rankmesh::detail
