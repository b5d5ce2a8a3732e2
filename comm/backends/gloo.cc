#include "rankmesh/comm/backends/gloo.h"

#include <condition_variable>
#include <limits>
#include <mutex>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "rankmesh/comm/backends/issue.h"
#include "rankmesh/comm/control/thread.h"
#include "rankmesh/comm/core/failure.h"
#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using Kind = Primitive::Kind;

/// Gloo's own timeout closes the sockets, which would tell the peers "lost" before this rank has
/// found out why it waits. So ours comes first, and Gloo's only frees its worker.
constexpr Duration kGlooTimeoutLag = 5s;

[[noreturn]] void throw_timeout(const Deadline& deadline) {
  throw TimeoutError("timed out after " + format_duration(deadline.timeout()));
}

/// What a communicator and its unfinished work share.
struct InFlight {
  std::mutex mutex;
  std::condition_variable changed;
  bool aborted = false;
  int collectives = 0;
  std::set<c10d::Work*> transfers;
};

/// Waits on the future and not on the c10d::Work, whose wait nothing can interrupt.
class CollectiveWork final : public Work {
 public:
  CollectiveWork(std::shared_ptr<InFlight> in_flight, c10d::Work& work,
                 std::function<void()> finish)
      : in_flight_(std::move(in_flight)), future_(work.getFuture()), finish_(std::move(finish)) {
    {
      const std::scoped_lock lock(in_flight_->mutex);
      ++in_flight_->collectives;
    }
    future_->addCallback([in_flight = in_flight_](c10::ivalue::Future& /*future*/) {
      {
        const std::scoped_lock lock(in_flight->mutex);
        --in_flight->collectives;
      }
      in_flight->changed.notify_all();
    });
  }

  void wait(const Deadline& deadline) override {
    {
      std::unique_lock lock(in_flight_->mutex);
      in_flight_->changed.wait_until(lock, deadline.at(),
                                     [&] { return future_->completed() || in_flight_->aborted; });
      if (in_flight_->aborted) throw AbortedError("aborted");
    }
    if (!future_->completed()) throw_timeout(deadline);
    if (future_->hasError())
      throw PeerError("lost a peer: " +
                      cause_of(std::runtime_error(future_->tryRetrieveErrorMessage())));
    if (finish_) finish_();
  }

 private:
  std::shared_ptr<InFlight> in_flight_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  std::function<void()> finish_;
};

class TransferWork final : public Work {
 public:
  TransferWork(std::shared_ptr<InFlight> in_flight, c10::intrusive_ptr<c10d::Work> work)
      : in_flight_(std::move(in_flight)), work_(std::move(work)) {
    const std::scoped_lock lock(in_flight_->mutex);
    in_flight_->transfers.insert(work_.get());
    if (in_flight_->aborted) work_->abort();
  }

  ~TransferWork() override {
    const std::scoped_lock lock(in_flight_->mutex);
    in_flight_->transfers.erase(work_.get());
  }

  void wait(const Deadline& deadline) override {
    bool finished = false;
    try {
      finished = work_->wait(deadline.remaining());
    } catch (const std::exception& error) {
      if (deadline.expired()) throw_timeout(deadline);
      throw PeerError("lost the peer: " + cause_of(error));
    }
    if (!finished) throw AbortedError("aborted");
  }

 private:
  std::shared_ptr<InFlight> in_flight_;
  c10::intrusive_ptr<c10d::Work> work_;
};

class GlooCommunicator final : public Communicator {
 public:
  explicit GlooCommunicator(c10::intrusive_ptr<c10d::Backend> backend)
      : backend_(std::move(backend)) {}

  std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                              const Deadline& deadline) override {
    const Primitive& primitive = primitives.front();
    if (!primitive.is_transfer())
      return start_collective(primitive, deadline.remaining() + kGlooTimeoutLag);
    try {
      const SigpipeGuard guard;
      return std::make_unique<TransferWork>(in_flight_, issue(*backend_, primitive, {}));
    } catch (const std::exception& error) {
      throw PeerError("lost the peer: " + cause_of(error));
    }
  }

  void set_timeout(Duration timeout) override { backend_->setTimeout(timeout); }

  void abort() override {
    {
      const std::scoped_lock lock(in_flight_->mutex);
      if (std::exchange(in_flight_->aborted, true)) return;
    }
    close_sockets();
    std::unique_lock lock(in_flight_->mutex);
    for (c10d::Work* transfer : in_flight_->transfers) transfer->abort();
    // The worker should be off the caller's tensors before the caller is released.
    in_flight_->changed.wait_for(lock, 200ms, [&] { return in_flight_->collectives == 0; });
    in_flight_->changed.notify_all();
  }

  void close() override {
    // The destructor waits for a collective that a dead peer has left half done.
    Thread("rankmesh-close", [backend = std::move(backend_)](const std::stop_token&) {}).stop();
  }

  c10d::Backend* backend() const override { return backend_.get(); }

 private:
  std::unique_ptr<Work> start_collective(Primitive primitive, Duration timeout) {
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
    return std::make_unique<CollectiveWork>(in_flight_, *issue(*backend_, primitive, timeout),
                                            std::move(finish));
  }

  /// Gloo's abort() does nothing, but a receive that times out closes every socket of the group.
  void close_sockets() {
    const SigpipeGuard guard;
    Tensors nothing = {at::empty({1}, at::kByte)};
    for (int peer = 0; peer < backend_->getSize(); ++peer) {
      try {
        if (peer != backend_->getRank())
          backend_->recv(nothing, peer, std::numeric_limits<int>::max())->wait(1ms);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the timeout, or a socket
                                         // already closed
      }
    }
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  std::shared_ptr<InFlight> in_flight_ = std::make_shared<InFlight>();
};

}  // namespace

Connect gloo_connector(const std::string& address) {
  return [address](const c10::intrusive_ptr<c10d::Store>& store, const CommunicatorSpec& spec,
                   const Deadline& deadline) {
    const auto options = c10d::ProcessGroupGloo::Options::create();
    describe_to(*options, spec);
    options->timeout = std::max<Duration>(deadline.remaining(), 1s);
    // A device of its own: a shared one crashes when a peer connects after a constructor gave up.
    options->devices = {
        c10d::ProcessGroupGloo::createDeviceForHostname(address, /*lazyInit=*/false)};
    options->threads = spec.is_link ? 0 : 1;
    auto communicator =
        std::make_shared<GlooCommunicator>(c10::make_intrusive<c10d::ProcessGroupGloo>(
            store, spec.members.rank, spec.members.size(), options));
    communicator->set_timeout(spec.timeout);
    return communicator;
  };
}

}  // namespace rankmesh::detail
