#include "rankmesh/comm/backends/common/lazy_communicator.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/control/failure.h"
#include "rankmesh/control/log.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

/// How long a caller waits past its deadline, so that the connecting thread can report which member
/// was missing.
constexpr Duration kTimeToExplain = std::chrono::seconds(2);

/// The first character of the payload of a member that can connect. Any other payload is the reason
/// why a member cannot.
constexpr char kPresent = '+';

/// Logs that this rank is connecting, or has connected, the communicator of `spec`.
void log_connection(const CommunicatorSpec& spec, const char* verb, const std::string& outcome) {
  if (!is_logged(LogLevel::kDebug)) return;
  const GroupInfo& members = spec.members;
  log_debug("{} {} {}{}", members.describe(members.rank), verb,
            spec.is_link ? fmt::format("its link in {} to {}", members.name,
                                       members.describe(1 - members.rank))
                         : fmt::format("the {} members of {}", members.size(), members.name),
            outcome);
}

/// Connects the real communicator on first use, and from then on passes every call to it.
template <typename Interface>
class LazyCommunicator : public Interface {
 public:
  LazyCommunicator(const std::string& backend, const PeerDiscovery& discovery,
                   const Connect<Interface>& connect, const CommunicatorSpec& spec)
      : make_(
            [=, key = backend + "/" + spec.key()](const Deadline& deadline, std::stop_token stop) {
              log_connection(spec, "is connecting", "");
              auto made = connect({discovery, key, spec, deadline, std::move(stop)});
              const std::string taken =
                  format_duration(std::chrono::ceil<Duration>(deadline.elapsed()));
              log_connection(spec, "connected", fmt::format(" on {} in {}", made->name(), taken));
              return made;
            }) {}

  std::string name() const override { return current()->name(); }

  void connect(const Deadline& deadline) override { std::ignore = connected_by(deadline); }
  bool connected() const override { return current() != nullptr; }

  void set_timeout(Duration timeout) override {
    if (const auto communicator = current()) communicator->set_timeout(timeout);
  }

  void abort() override {
    cancel();
    if (const auto communicator = current()) communicator->abort();
  }

  void begin_closing() override {
    if (const auto communicator = current()) communicator->begin_closing();
  }

  void close() override {
    cancel();
    thread_.stop();
    if (const auto communicator = current()) communicator->close();
  }

  c10d::Backend* c10d_backend() const override {
    const auto communicator = current();
    return communicator ? communicator->c10d_backend() : nullptr;
  }

 protected:
  [[nodiscard]] std::shared_ptr<Interface> current() const {
    const std::scoped_lock lock(outcome_->mutex);
    return outcome_->communicator;
  }

  /// Starts connecting if no call has yet, and waits for the result. Throws if connecting failed.
  Interface* connected_by(const Deadline& deadline) {
    if (Interface* connected = connected_) return connected;
    std::unique_lock lock(outcome_->mutex);
    const auto settled = [&] { return outcome_->communicator || outcome_->error; };
    if (!settled() && !std::exchange(started_, true)) thread_ = connecting_thread(deadline);
    if (!outcome_->settled.wait_until(lock, deadline.at() + kTimeToExplain, settled)) {
      throw TimeoutError(fmt::format("all members arrived, but connecting did not finish within {}",
                                     format_duration(deadline.timeout())));
    }
    if (outcome_->error) std::rethrow_exception(outcome_->error);
    return connected_ = outcome_->communicator.get();
  }

  /// A copy of the outcome's communicator that calls can read without the lock. It is set once.
  std::atomic<Interface*> connected_ = nullptr;

 private:
  struct Outcome {
    std::mutex mutex;
    std::condition_variable settled;
    std::shared_ptr<Interface> communicator;
    std::exception_ptr error;

    /// Stores the result unless there already is one, and returns whether it did.
    bool settle(const std::shared_ptr<Interface>& made, const std::exception_ptr& failure) {
      const std::scoped_lock lock(mutex);
      if (communicator || error) return false;
      communicator = made;
      error = failure;
      settled.notify_all();
      return true;
    }
  };

  void cancel() {
    outcome_->settle(nullptr, std::make_exception_ptr(AbortedError("connecting was cancelled")));
    const std::scoped_lock lock(outcome_->mutex);
    thread_.request_stop();
  }

  [[nodiscard]] Thread connecting_thread(const Deadline& deadline) const {
    return {"rankmesh-dial",
            [make = make_, deadline, outcome = outcome_](const std::stop_token& stop) {
              try {
                const auto made = make(deadline, stop);
                if (!outcome->settle(made, nullptr)) made->abort();
              } catch (const Error&) {
                outcome->settle(nullptr, std::current_exception());
              } catch (const std::exception& error) {
                outcome->settle(nullptr, std::make_exception_ptr(
                                             PeerError("could not connect: " + cause_of(error))));
              }
            }};
  }

  std::function<std::shared_ptr<Interface>(const Deadline&, std::stop_token)> make_;
  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
  bool started_ = false;
  Thread thread_;
};

class LazyHostCommunicator final : public LazyCommunicator<HostCommunicator> {
 public:
  using LazyCommunicator::LazyCommunicator;

  void connect(const Deadline& deadline) override { connected_by(deadline)->connect(deadline); }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& deadline) override {
    return connected_by(deadline)->start(primitive, deadline);
  }

  bool notices_deaths() const override {
    const HostCommunicator* connected = connected_;
    return connected != nullptr && connected->notices_deaths();
  }
};

class LazyDeviceCommunicator final : public LazyCommunicator<DeviceCommunicator> {
 public:
  LazyDeviceCommunicator(const std::string& backend, const PeerDiscovery& discovery,
                         const Connect<DeviceCommunicator>& connect, const CommunicatorSpec& spec,
                         std::shared_ptr<DeviceCommunicator> unconnected)
      : LazyCommunicator(backend, discovery, connect, spec), unconnected_(std::move(unconnected)) {}

  std::shared_ptr<DeviceWork> launch(const DeviceLaunch& launch) override {
    return connected_by(launch.deadline)->launch(launch);
  }
  bool waits_block_host() const override {
    return unconnected_ && unconnected_->waits_block_host();
  }

  void set_timeout(Duration timeout) override {
    if (const auto inner = unconnected_ ? unconnected_ : current()) inner->set_timeout(timeout);
  }

  std::optional<std::string> why_not_on(c10::Stream current) override {
    DeviceCommunicator* connected = connected_;
    return connected != nullptr ? connected->why_not_on(current) : std::nullopt;
  }

  Footprint footprint() override { return current()->footprint(); }
  void suspend(const Deadline& deadline) override { current()->suspend(deadline); }
  void resume(const Deadline& deadline) override {
    if (const auto communicator = current()) communicator->resume(deadline);
  }

  c10d::Backend* in_front_of(c10d::Backend& front, c10d::Backend* last) override {
    return unconnected_ ? unconnected_->in_front_of(front, last) : nullptr;
  }

 private:
  /// The real communicator, if the backend creates it before connecting. Otherwise it is null.
  std::shared_ptr<DeviceCommunicator> unconnected_;
};

}  // namespace

std::vector<std::string> ConnectContext::wait_for_members(const std::string& payload) const {
  std::vector<std::string> payloads = discovery.connect_barrier->arrive(
      key, spec.members.ranks, kPresent + payload, deadline, stop);
  for (std::string& each : payloads) {
    if (!each.starts_with(kPresent)) throw SetupError(each);
    each.erase(0, 1);
  }
  return payloads;
}

ConnectContext ConnectContext::step(std::string_view name) const {
  ConnectContext next = *this;
  next.key += fmt::format("/{}", name);
  return next;
}

void ConnectContext::refuse(const std::string& predicate) const {
  const std::string why = spec.members.describe(spec.members.rank) + " " + predicate;
  try {
    discovery.connect_barrier->arrive(key, spec.members.ranks, why, deadline, stop);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the others learn of it by the verdict
  }
  throw SetupError(why);
}

void ConnectContext::require_store() const {
  std::ignore = discovery.store.under(key).until(deadline).find("");
}

c10::intrusive_ptr<c10d::Store> ConnectContext::store() const {
  require_store();
  return discovery.store.under(key).as_torch(deadline.timeout(), stop);
}

HostFactory lazy_host_factory(const std::string& backend, const PeerDiscovery& discovery,
                              Connect<HostCommunicator> connect) {
  return [backend, discovery, connect = std::move(connect)](const CommunicatorSpec& spec) {
    return std::make_shared<LazyHostCommunicator>(backend, discovery, connect, spec);
  };
}

std::shared_ptr<DeviceCommunicator> lazy_device_communicator(
    const std::string& backend, const PeerDiscovery& discovery,
    const Connect<DeviceCommunicator>& connect, const CommunicatorSpec& spec,
    std::shared_ptr<DeviceCommunicator> unconnected) {
  return std::make_shared<LazyDeviceCommunicator>(backend, discovery, connect, spec,
                                                  std::move(unconnected));
}

}  // namespace rankmesh::detail
