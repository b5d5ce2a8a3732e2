#include "rankmesh/control/store_client.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <mutex>
#include <utility>
#include <vector>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/control/errors.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/fork.h"
#include "rankmesh/control/thread.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// Every call gets this long, even past its deadline, so that a timeout can still be explained.
constexpr Duration kShortestWait = 2s;

/// Sits in front of std::cerr's buffer, to which c10d writes each entry of its log in one piece.
///
/// Raising libtorch's log level would not do, because that level belongs to the whole process. A
/// call to a frozen store can block for the rest of the job and fail at any time, so the program's
/// own warnings would be hidden for just as long.
class C10dLogFilter final : public std::streambuf {
 public:
  static inline thread_local bool is_hiding = false;

  /// Replacing a stream's buffer clears its state, by which the program may have silenced it.
  C10dLogFilter() {
    const std::ios::iostate state = std::cerr.rdstate();
    std::cerr.rdbuf(this);
    std::cerr.setstate(state);
  }

 private:
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    if (is_hiding && std::string_view(text, size).find("[c10d]") != std::string_view::npos)
      return size;
    return next_ != nullptr ? next_->sputn(text, size) : size;
  }
  int overflow(int character) override {
    const char text = traits_type::to_char_type(character);
    return character == traits_type::eof() || xsputn(&text, 1) == 1 ? 0 : traits_type::eof();
  }
  int sync() override { return next_ != nullptr ? next_->pubsync() : 0; }

  std::streambuf* next_ = std::cerr.rdbuf();  // It is null if the program has silenced std::cerr.
};

}  // namespace

void hide_c10d_log_on_this_thread() {
  // The filter is never destroyed, because std::cerr is in use until the process ends.
  [[maybe_unused]] static const auto* filter = new C10dLogFilter();
  C10dLogFilter::is_hiding = true;
}

struct StoreClient::Connection {
  /// The connection to one store. Only the queue's thread uses `store`.
  struct Client {
    Open open;
    std::string name;
    c10::intrusive_ptr<c10d::Store> store;
    std::atomic<int> unfinished = 0;  ///< Counts the calls that are queued or running.

    c10d::Store& opened() {
      if (!store) store = open();
      return *store;
    }
  };

  ProcessStamp process;
  Duration timeout;
  std::optional<GlobalRank> host;
  std::mutex mutex;
  std::shared_ptr<Client> client;
  int store_number = 0;              // Counts the stores that have been used.
  std::unique_ptr<WorkQueue> queue;  // Null once the connection is closed.

  template <typename Failure>
  Failure lost(const std::string& text) {
    const std::scoped_lock lock(mutex);
    return Failure(text, {Verdict::Cause::kStoreLost,
                          host ? std::vector{*host} : std::vector<GlobalRank>(), text, text});
  }

  template <typename Job>
  auto run(Job job, Duration longest_wait, std::optional<int> pinned_to) {
    using Result = decltype(job(client->opened()));
    process.require_own("the job's store");
    std::future<Result> result;
    std::string name;
    {
      const std::scoped_lock lock(mutex);
      name = client->name;
      if (!queue) throw PeerError("the connection to " + name + " was closed");
      if (pinned_to.value_or(store_number) != store_number) {
        const std::string text =
            "the store behind this handle was lost with all its keys, and the job has moved to a "
            "new, empty store; take a new handle from the group, or in C++ from pgs.store()";
        throw PeerError(text, {Verdict::Cause::kStoreLost, {}, text, text});
      }
      auto task =
          std::make_shared<std::packaged_task<Result()>>([job = std::move(job), client = client] {
            const auto finished = c10::make_scope_exit([&] { --client->unfinished; });
            hide_c10d_log_on_this_thread();
            return job(client->opened());
          });
      ++client->unfinished;
      result = task->get_future();
      queue->post([task] { (*task)(); });
    }
    if (result.wait_for(longest_wait) != std::future_status::ready) {
      throw lost<TimeoutError>(name + " does not answer: its process is frozen or cut off");
    }
    try {
      return result.get();
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw lost<PeerError>(fmt::format("{} is gone ({})", name, cause_of(error)));
    }
  }
};

StoreClient::StoreClient(const Open& open, std::string name, Duration timeout)
    : connection_(std::make_shared<Connection>()) {
  connection_->timeout = timeout;
  move_to(open, std::move(name));
  connection_->run([](c10d::Store& /*now open*/) {}, timeout + kShortestWait, pinned_to_);
}

// The new store gets a new queue, because the old queue's thread may be blocked on the old store
// for ever.
void StoreClient::move_to(Open open, std::string name) const {
  auto client = std::make_shared<Connection::Client>();
  client->open = std::move(open);
  client->name = std::move(name);
  auto queue = std::make_unique<WorkQueue>("rankmesh-store");
  const std::scoped_lock lock(connection_->mutex);
  queue.swap(connection_->queue);
  client.swap(connection_->client);
  ++connection_->store_number;
}

template <typename Call>
auto StoreClient::call(Call call) const {
  const Duration longest_wait = deadline_ ? deadline_->remaining() : connection_->timeout;
  return connection_->run(std::move(call), std::max(longest_wait, kShortestWait), pinned_to_);
}

StoreClient StoreClient::under(const std::string& prefix) const {
  StoreClient client = *this;
  client.prefix_ += prefix + "/";
  return client;
}

StoreClient StoreClient::until(const Deadline& deadline) const {
  StoreClient client = *this;
  client.deadline_ = deadline;
  return client;
}

void StoreClient::set(const std::string& key, const std::string& value) const {
  call([key = prefix_ + key, value](c10d::Store& store) { store.set(key, value); });
}

void StoreClient::append(const std::string& key, const std::string& value) const {
  call([key = prefix_ + key, value](c10d::Store& store) {
    store.append(key, {value.begin(), value.end()});
  });
}

std::int64_t StoreClient::add(const std::string& key, std::int64_t amount) const {
  return call([key = prefix_ + key, amount](c10d::Store& store) { return store.add(key, amount); });
}

std::string StoreClient::set_once(const std::string& key, const std::string& value) const {
  return call([key = prefix_ + key, value](c10d::Store& store) {
    return store.compareSet(key, "", value);
  });
}

std::optional<std::string> StoreClient::find(const std::string& key) const {
  return call([key = prefix_ + key](c10d::Store& store) {
    return store.check({key}) ? std::optional(store.get_to_str(key)) : std::nullopt;
  });
}

std::optional<std::string> StoreClient::poll(const std::string& key, const Deadline& deadline,
                                             const std::stop_token& stop) const {
  // Sleeping for a share of the time waited so far bounds both the delay added and the store's
  // load.
  constexpr int kShare = 3;
  const auto start = Deadline::Clock::now();
  while (true) {
    if (auto value = until(deadline).find(key)) return value;
    const std::chrono::nanoseconds pause = (Deadline::Clock::now() - start) / kShare;
    if (deadline.expired() ||
        !sleep_for(std::clamp<std::chrono::nanoseconds>(pause, 1ms, 250ms), stop))
      return std::nullopt;
  }
}

std::optional<std::string> StoreClient::wait(const std::string& key,
                                             const Deadline& deadline) const {
  const auto wait = [key = prefix_ + key,
                     deadline](c10d::Store& store) -> std::optional<std::string> {
    try {
      store.wait({key}, deadline.remaining());
    } catch (const c10::DistStoreError&) {
      return std::nullopt;
    }
    return store.get_to_str(key);
  };
  return connection_->run(wait, deadline.remaining() + kShortestWait, pinned_to_);
}

class StoreClient::TorchStore final : public c10d::Store {
 public:
  using Bytes = std::vector<std::uint8_t>;
  using Key = const std::string&;

  TorchStore(StoreClient client, Duration timeout, std::stop_token stop)
      : Store(timeout), client_(std::move(client)), stop_(std::move(stop)) {}

  c10::intrusive_ptr<Store> clone() override { return client_.as_torch(timeout_, stop_); }
  void set(Key key, const Bytes& value) override { client_.set(key, {value.begin(), value.end()}); }
  void append(Key key, const Bytes& value) override {
    client_.append(key, {value.begin(), value.end()});
  }
  Bytes compareSet(Key key, const Bytes& expected, const Bytes& value) override {
    return client_.call([=, key = client_.prefix_ + key](Store& store) {
      return store.compareSet(key, expected, value);
    });
  }
  std::int64_t add(Key key, std::int64_t amount) override { return client_.add(key, amount); }
  bool deleteKey(Key key) override {
    return client_.call(
        [key = client_.prefix_ + key](Store& store) { return store.deleteKey(key); });
  }
  std::int64_t getNumKeys() override { return client_.call(std::mem_fn(&Store::getNumKeys)); }

  Bytes get(Key key) override { return fetch(key, deadline_for(timeout_)); }
  bool check(const std::vector<std::string>& keys) override {
    return std::ranges::all_of(keys, [&](Key key) { return client_.find(key).has_value(); });
  }
  void wait(const std::vector<std::string>& keys) override { wait(keys, timeout_); }
  void wait(const std::vector<std::string>& keys, const Duration& timeout) override {
    for (const Deadline deadline = deadline_for(timeout); Key key : keys) fetch(key, deadline);
  }

 private:
  static Deadline deadline_for(Duration timeout) {
    return timeout == kNoTimeout ? Deadline::never() : Deadline(std::min(timeout, kMaxTimeout));
  }

  Bytes fetch(Key key, const Deadline& deadline) {
    if (const auto value = client_.poll(key, deadline, stop_))
      return {value->begin(), value->end()};
    throw TimeoutError(fmt::format("no peer set the store's key {} within {}", key,
                                   format_duration(deadline.timeout())));
  }

  StoreClient client_;
  std::stop_token stop_;
};

c10::intrusive_ptr<c10d::Store> StoreClient::as_torch(Duration timeout,
                                                      std::stop_token stop) const {
  StoreClient pinned = *this;
  const std::scoped_lock lock(connection_->mutex);
  pinned.pinned_to_ = pinned_to_.value_or(connection_->store_number);
  return c10::make_intrusive<TorchStore>(std::move(pinned), timeout, std::move(stop));
}

void StoreClient::set_host(std::optional<GlobalRank> rank) const {
  const std::scoped_lock lock(connection_->mutex);
  connection_->host = rank;
}

void StoreClient::release_thread() const {
  const std::scoped_lock lock(connection_->mutex);
  if (connection_->queue && connection_->client->unfinished == 0) connection_->queue->drain();
}

void StoreClient::close() const {
  auto client = std::make_shared<Connection::Client>();
  std::unique_ptr<WorkQueue> queue;
  const std::scoped_lock lock(connection_->mutex);
  client->name = connection_->client->name;
  queue.swap(connection_->queue);
  client.swap(connection_->client);
}

}  // namespace rankmesh::detail
