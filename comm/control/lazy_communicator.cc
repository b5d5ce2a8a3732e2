#include "rankmesh/comm/control/lazy_communicator.h"

#include <condition_variable>
#include <mutex>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/control/thread.h"
#include "rankmesh/comm/control/torch_store.h"
#include "rankmesh/comm/core/failure.h"
#include "rankmesh/comm/core/hash.h"
#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

/// How long past a deadline the connecting thread may take to say who was missing.
constexpr Duration kTimeToExplain = std::chrono::milliseconds(2200);

std::string absentees(const StoreClient& store, const GroupInfo& members) {
  std::vector<bool> present(members.size());
  std::istringstream in(store.find("present").value_or(""));
  for (int member = 0; in >> member;) present.at(member) = true;
  std::vector<int> absent;
  for (int member = 0; member < members.size(); ++member) {
    if (!present[member]) absent.push_back(member);
  }
  return absent.empty() ? "" : members.describe(absent);
}

/// Returns once all members are here. Backends cannot say who is missing, nor be cancelled; and one
/// key settles the outcome, so that a latecomer does not connect to members that have given up.
void call_the_roll(const StoreClient& store, const GroupInfo& members, const Deadline& deadline,
                   const std::stop_token& stop) {
  const std::string complete = "complete";
  store.append("present", fmt::format("{} ", members.rank));
  std::optional<std::string> outcome = store.add("count", 1) == members.size()
                                           ? store.set_once("outcome", complete)
                                           : store.poll("outcome", deadline, stop);
  if (stop.stop_requested()) throw AbortedError("connecting was cancelled");
  if (!outcome) {
    const std::string absent = absentees(store, members);
    outcome = store.set_once(
        "outcome", absent.empty() ? complete
                                  : fmt::format("{} did not come to connect within {}", absent,
                                                format_duration(deadline.timeout())));
  }
  if (*outcome != complete) throw TimeoutError(*outcome);
}

class LazyCommunicator final : public Communicator {
 public:
  LazyCommunicator(StoreClient store, Connect connect, CommunicatorSpec spec,
                   std::shared_ptr<Communicator> ahead)
      : store_(std::move(store)),
        connect_(std::move(connect)),
        spec_(std::move(spec)),
        ahead_(std::move(ahead)) {}

  void connect(const Deadline& deadline) override { std::ignore = connected_by(deadline); }
  bool connected() const override { return current() != nullptr; }

  std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                              const Deadline& deadline) override {
    return connected_by(deadline)->start(primitives, deadline);
  }

  std::unique_ptr<Work> start_in_stream(std::span<const Primitive> primitives,
                                        const Deadline& deadline) override {
    return connected_by(deadline)->start_in_stream(primitives, deadline);
  }

  bool waits_block_host() const override { return ahead_ && ahead_->waits_block_host(); }

  void set_timeout(Duration timeout) override {
    if (const auto communicator = ahead_ ? ahead_ : current()) communicator->set_timeout(timeout);
  }

  void start_timing() override {
    if (const auto communicator = current()) communicator->start_timing();
  }

  void abort() override {
    cancel();
    if (const auto communicator = current()) communicator->abort();
  }

  void give_up(const std::string& why) override {
    if (const auto communicator = current()) communicator->give_up(why);
  }

  void close() override {
    cancel();
    thread_.stop();
    if (const auto communicator = current()) communicator->close();
  }

  c10d::Backend* backend() const override {
    const auto communicator = current();
    return communicator ? communicator->backend() : nullptr;
  }

  c10d::Backend* in_front_of(c10d::Backend& front) override {
    return ahead_ ? ahead_->in_front_of(front) : nullptr;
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

  std::shared_ptr<Communicator> connected_by(const Deadline& deadline) {
    std::unique_lock lock(outcome_->mutex);
    const auto settled = [&] { return outcome_->communicator || outcome_->error; };
    if (!settled() && !std::exchange(started_, true)) thread_ = connecting_thread(deadline);
    if (!outcome_->settled.wait_until(lock, deadline.at() + kTimeToExplain, settled)) {
      throw TimeoutError(fmt::format("every member came, but connecting did not finish within {}",
                                     format_duration(deadline.timeout())));
    }
    if (outcome_->error) std::rethrow_exception(outcome_->error);
    return outcome_->communicator;
  }

  [[nodiscard]] Thread connecting_thread(const Deadline& deadline) const {
    const StoreClient store =
        store_of(spec_.members, store_.under(spec_.is_link ? "link" : "group"));
    return {"rankmesh-dial", [store, deadline, connect = connect_, spec = spec_,
                              outcome = outcome_](const std::stop_token& stop) {
              try {
                call_the_roll(store.until(deadline), spec.members, deadline, stop);
                const auto made =
                    connect(backend_store(store.under("backend"), deadline.timeout(), stop), spec,
                            deadline);
                if (!outcome->settle(made, nullptr)) made->abort();
              } catch (const Error&) {
                outcome->settle(nullptr, std::current_exception());
              } catch (const std::exception& error) {
                outcome->settle(nullptr, std::make_exception_ptr(
                                             PeerError("could not connect: " + cause_of(error))));
              }
            }};
  }

  StoreClient store_;
  Connect connect_;
  CommunicatorSpec spec_;
  std::shared_ptr<Communicator> ahead_;
  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
  bool started_ = false;
  Thread thread_;
};

}  // namespace

Transport lazy_transport(const StoreClient& store, Connect connect) {
  return [store, connect = std::move(connect)](const CommunicatorSpec& spec) {
    return lazy_communicator(store, connect, spec, nullptr);
  };
}

std::shared_ptr<Communicator> lazy_communicator(const StoreClient& store, Connect connect,
                                                const CommunicatorSpec& spec,
                                                std::shared_ptr<Communicator> ahead) {
  return std::make_shared<LazyCommunicator>(store, std::move(connect), spec, std::move(ahead));
}

StoreClient store_of(const GroupInfo& members, const StoreClient& store) {
  return store.under(members.name).under(stable_hash(fmt::format("{}", members.ranks.to_vector())));
}

}  // namespace rankmesh::detail
