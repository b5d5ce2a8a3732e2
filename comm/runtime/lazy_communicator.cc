#include "rankmesh/comm/runtime/lazy_communicator.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/control/failure.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

/// How long past a deadline the connecting thread may take to say who was missing.
constexpr Duration kTimeToExplain = std::chrono::seconds(2);

/// Begins the payload of a member that can connect. Any other payload is a refusal.
constexpr char kPresent = '+';

class LazyCommunicator final : public Communicator {
 public:
  using Make = std::function<std::shared_ptr<Communicator>(const Deadline&, std::stop_token)>;

  LazyCommunicator(Make make, std::shared_ptr<Communicator> ahead)
      : make_(std::move(make)), ahead_(std::move(ahead)) {}

  std::string name() const override { return current()->name(); }
  void connect(const Deadline& deadline) override { std::ignore = connected_by(deadline); }
  bool connected() const override { return current() != nullptr; }
  bool notices_deaths() const override {
    const Communicator* connected = connected_;
    return connected != nullptr && connected->notices_deaths();
  }

  std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                              const Deadline& deadline) override {
    return connected_by(deadline)->start(primitives, deadline);
  }

  std::shared_ptr<Work> launch(const DeviceLaunch& launch) override {
    return connected_by(launch.deadline)->launch(launch);
  }

  bool waits_block_host() const override { return ahead_ && ahead_->waits_block_host(); }

  void set_timeout(Duration timeout) override {
    if (const auto communicator = ahead_ ? ahead_ : current()) communicator->set_timeout(timeout);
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

  Footprint footprint() override { return current()->footprint(); }
  void suspend(const Deadline& deadline) override { current()->suspend(deadline); }
  void resume(const Deadline& deadline) override {
    if (const auto communicator = current()) communicator->resume(deadline);
  }

  c10d::Backend* backend() const override {
    const auto communicator = current();
    return communicator ? communicator->backend() : nullptr;
  }

  c10d::Backend* in_front_of(c10d::Backend& front, c10d::Backend* last) override {
    return ahead_ ? ahead_->in_front_of(front, last) : nullptr;
  }

 private:
  struct Outcome {
    std::mutex mutex;
    std::condition_variable settled;
    std::shared_ptr<Communicator> communicator;
    std::exception_ptr error;

    /// The first outcome stands. Returns whether this was it.
    bool settle(const std::shared_ptr<Communicator>& made, const std::exception_ptr& failure) {
      const std::scoped_lock lock(mutex);
      if (communicator || error) return false;
      communicator = made;
      error = failure;
      settled.notify_all();
      return true;
    }
  };

  [[nodiscard]] std::shared_ptr<Communicator> current() const {
    const std::scoped_lock lock(outcome_->mutex);
    return outcome_->communicator;
  }

  void cancel() {
    outcome_->settle(nullptr, std::make_exception_ptr(AbortedError("connecting was cancelled")));
    const std::scoped_lock lock(outcome_->mutex);
    thread_.request_stop();
  }

  Communicator* connected_by(const Deadline& deadline) {
    if (Communicator* connected = connected_) return connected;
    std::unique_lock lock(outcome_->mutex);
    const auto settled = [&] { return outcome_->communicator || outcome_->error; };
    if (!settled() && !std::exchange(started_, true)) thread_ = connecting_thread(deadline);
    if (!outcome_->settled.wait_until(lock, deadline.at() + kTimeToExplain, settled)) {
      throw TimeoutError(fmt::format("every member came, but connecting did not finish within {}",
                                     format_duration(deadline.timeout())));
    }
    if (outcome_->error) std::rethrow_exception(outcome_->error);
    return connected_ = outcome_->communicator.get();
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

  Make make_;
  std::shared_ptr<Communicator> ahead_;
  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
  std::atomic<Communicator*> connected_ = nullptr;  // the outcome's, which never changes again
  bool started_ = false;
  Thread thread_;
};

}  // namespace

std::vector<std::string> Rendezvous::call_the_roll(const std::string& payload) const {
  std::vector<std::string> payloads =
      directory.roll_call->call(key, spec.members.ranks, kPresent + payload, deadline, stop);
  for (std::string& each : payloads) {
    if (!each.starts_with(kPresent)) throw SetupError(each);
    each.erase(0, 1);
  }
  return payloads;
}

void Rendezvous::refuse(const std::string& predicate) const {
  const std::string why = spec.members.describe(spec.members.rank) + " " + predicate;
  try {
    directory.roll_call->call(key, spec.members.ranks, why, deadline, stop);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the others learn of it by the verdict
  }
  throw SetupError(why);
}

void Rendezvous::require_store() const {
  std::ignore = directory.store.under(key).until(deadline).find("");
}

c10::intrusive_ptr<c10d::Store> Rendezvous::store() const {
  require_store();
  return directory.store.under(key).as_torch(deadline.timeout(), stop);
}

Transport lazy_transport(const std::string& backend, const Directory& directory, Connect connect) {
  return [backend, directory, connect = std::move(connect)](const CommunicatorSpec& spec) {
    return lazy_communicator(backend, directory, connect, spec, nullptr);
  };
}

std::shared_ptr<Communicator> lazy_communicator(const std::string& backend,
                                                const Directory& directory, Connect connect,
                                                const CommunicatorSpec& spec,
                                                std::shared_ptr<Communicator> ahead) {
  const auto make = [=, connect = std::move(connect)](const Deadline& by, std::stop_token stop) {
    return connect({directory, backend + "/" + spec.key(), spec, by, std::move(stop)});
  };
  return std::make_shared<LazyCommunicator>(make, std::move(ahead));
}

}  // namespace rankmesh::detail
