#include "rankmesh/control/store_client.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/control/errors.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/serial_queue.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// What a call is given even past its deadline, so that a timeout can still be explained.
constexpr Duration kLeastPatience = 2s;

}  // namespace

struct StoreClient::Connection {
  std::string name;
  Duration timeout;
  std::optional<GlobalRank> host;
  std::mutex mutex;
  c10::intrusive_ptr<c10d::Store> store;
  std::unique_ptr<SerialQueue> queue =
      std::make_unique<SerialQueue>("rankmesh-store");  // null once closed

  template <typename Failure>
  Failure lost(const std::string& text) {
    const std::scoped_lock lock(mutex);
    return Failure(text, {Verdict::Cause::kStoreLost,
                          host ? std::vector{*host} : std::vector<GlobalRank>(), text, text});
  }

  template <typename Job>
  auto run(Job job, Duration patience) {
    using Result = decltype(job(store));
    std::future<Result> result;
    {
      const std::scoped_lock lock(mutex);
      if (!queue) throw PeerError("the connection to " + name + " was closed");
      auto task = std::make_shared<std::packaged_task<Result()>>(
          [job = std::move(job), client = store] { return job(client); });
      result = task->get_future();
      queue->post([task] { (*task)(); });
    }
    if (result.wait_for(patience) != std::future_status::ready) {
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
  connection_->name = std::move(name);
  connection_->timeout = timeout;
  connection_->store = connection_->run([open](const auto& /*none yet*/) { return open(); },
                                        timeout + kLeastPatience);
}

template <typename Call>
auto StoreClient::call(Call call) const {
  const Duration patience = deadline_ ? deadline_->remaining() : connection_->timeout;
  return connection_->run([call = std::move(call)](const auto& store) { return call(*store); },
                          std::max(patience, kLeastPatience));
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

std::string StoreClient::compare_set(const std::string& key, const std::string& expected,
                                     const std::string& value) const {
  return call([key = prefix_ + key, expected, value](c10d::Store& store) {
    return store.compareSet(key, expected, value);
  });
}

bool StoreClient::remove(const std::string& key) const {
  return call([key = prefix_ + key](c10d::Store& store) { return store.deleteKey(key); });
}

std::int64_t StoreClient::count_keys() const {
  return call([](c10d::Store& store) { return store.getNumKeys(); });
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
                     deadline](const auto& store) -> std::optional<std::string> {
    try {
      store->wait({key}, deadline.remaining());
    } catch (const c10::DistStoreError&) {
      return std::nullopt;
    }
    return store->get_to_str(key);
  };
  return connection_->run(wait, deadline.remaining() + kLeastPatience);
}

void StoreClient::set_host(std::optional<GlobalRank> rank) const {
  const std::scoped_lock lock(connection_->mutex);
  connection_->host = rank;
}

void StoreClient::rest() const {
  const std::scoped_lock lock(connection_->mutex);
  if (connection_->queue && connection_->queue->idle()) connection_->queue->drain();
}

void StoreClient::close() const {
  c10::intrusive_ptr<c10d::Store> store;
  std::unique_ptr<SerialQueue> queue;
  const std::scoped_lock lock(connection_->mutex);
  queue.swap(connection_->queue);
  store.swap(connection_->store);
}

}  // namespace rankmesh::detail
