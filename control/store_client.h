#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <c10/util/intrusive_ptr.h>

#include "rankmesh/control/deadline.h"
#include "rankmesh/topology/ranks.h"

namespace c10d {
class Store;
}  // namespace c10d

namespace rankmesh::detail {

/// A c10d store that is safe to depend on. A frozen server blocks c10d's client for ever, so calls
/// run on a thread of their own while the caller waits on a deadline. A lost store is a PeerError
/// and a silent one a TimeoutError, after which it may still recover. Thread-safe; copies share one
/// connection.
class StoreClient {
 public:
  using Open = std::function<c10::intrusive_ptr<c10d::Store>()>;

  /// `open` makes the connection. `name` says in errors which store this is.
  StoreClient(const Open& open, std::string name, Duration timeout);

  /// The same connection, with keys under `prefix` and a "/".
  [[nodiscard]] StoreClient under(const std::string& prefix) const;
  /// The same connection, whose calls give up at `deadline`, or soon after they start if later.
  [[nodiscard]] StoreClient until(const Deadline& deadline) const;

  void set(const std::string& key, const std::string& value) const;
  void append(const std::string& key, const std::string& value) const;
  std::int64_t add(const std::string& key, std::int64_t amount) const;
  /// Sets `key` unless it has a value, and returns the value that it has then.
  std::string set_once(const std::string& key, const std::string& value) const;
  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;

  /// Waits for `key`, by polling, so the connection stays free. Nothing, at the deadline or on
  /// `stop`.
  [[nodiscard]] std::optional<std::string> poll(const std::string& key, const Deadline& deadline,
                                                const std::stop_token& stop = {}) const;
  /// Waits for `key` in one request, which holds the connection. Nothing, at the deadline.
  [[nodiscard]] std::optional<std::string> wait(const std::string& key,
                                                const Deadline& deadline) const;

  /// This client behind c10d's interface. Its waits hold up no other user of the connection, and
  /// end on `stop`. The result and its clones stay with the present store: after move_to(), their
  /// calls are a PeerError, since the keys that they knew are gone.
  [[nodiscard]] c10::intrusive_ptr<c10d::Store> as_torch(Duration timeout,
                                                         std::stop_token stop = {}) const;

  /// Every copy but those of as_torch() goes on with another store, to which its first call
  /// connects.
  void move_to(Open open, std::string name) const;
  /// The culprit, should the store be lost.
  void set_host(std::optional<GlobalRank> rank) const;
  /// Lets its thread go, until the next call.
  void release_thread() const;
  /// Ends the connection for every copy. Later calls are a PeerError.
  void close() const;

 private:
  struct Connection;
  class TorchStore;

  template <typename Call>
  auto call(Call call) const;

  std::shared_ptr<Connection> connection_;
  std::string prefix_;
  std::optional<Deadline> deadline_;
  std::optional<int> pinned_to_;  // the number of the only store that it may use
};

/// Drops whatever c10d logs on the calling thread from now on. When a TCPStore loses its server, it
/// logs the exception with a stack trace and then throws it. We report that exception in our own
/// words, so every library thread that uses a store calls this first. What c10d logs on any other
/// thread is still printed.
void hide_c10d_log_on_this_thread();

}  // namespace rankmesh::detail
