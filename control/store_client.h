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

/// A connection to a c10d store whose calls never block for ever. c10d's own client does block for
/// ever if its server freezes, so the calls run on a separate thread while the caller waits with a
/// deadline.
///
/// A call throws PeerError if the store is gone. It throws TimeoutError if the store does not
/// answer, and later calls may then still succeed. Any thread may call the methods, and copies
/// share one connection.
class StoreClient {
 public:
  using Open = std::function<c10::intrusive_ptr<c10d::Store>()>;

  /// Connects by calling `open`. Error messages refer to the store by `name`. A call waits for
  /// `timeout`, unless until() sets a deadline.
  StoreClient(const Open& open, std::string name, Duration timeout);

  /// Returns a copy that puts `prefix` and a "/" before every key.
  [[nodiscard]] StoreClient under(const std::string& prefix) const;
  /// Returns a copy whose calls give up at `deadline`. Every call still gets two seconds, even if
  /// it starts after the deadline.
  [[nodiscard]] StoreClient until(const Deadline& deadline) const;

  void set(const std::string& key, const std::string& value) const;
  void append(const std::string& key, const std::string& value) const;
  std::int64_t add(const std::string& key, std::int64_t amount) const;
  /// Sets `key` unless it already has a value, and returns the value that it has afterwards.
  std::string set_once(const std::string& key, const std::string& value) const;
  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;

  /// Waits for `key` by polling, so other threads can use the connection in between. Returns
  /// nothing if the deadline passes or `stop` is requested.
  [[nodiscard]] std::optional<std::string> poll(const std::string& key, const Deadline& deadline,
                                                const std::stop_token& stop = {}) const;
  /// Waits for `key` in a single request, during which other calls on the connection must wait.
  /// Returns nothing if the deadline passes.
  [[nodiscard]] std::optional<std::string> wait(const std::string& key,
                                                const Deadline& deadline) const;

  /// Returns this client behind c10d's interface. Its waits do not hold up other users of the
  /// connection, and they end if `stop` is requested. The result and its clones are tied to the
  /// current store. After move_to() their calls throw PeerError, because the keys that they relied
  /// on are gone.
  [[nodiscard]] c10::intrusive_ptr<c10d::Store> as_torch(Duration timeout,
                                                         std::stop_token stop = {}) const;

  /// Switches all copies to another store, except for those that as_torch() returned. The next call
  /// connects to it.
  void move_to(Open open, std::string name) const;
  /// Sets the rank that errors name as the culprit if the store is lost.
  void set_host(std::optional<GlobalRank> rank) const;
  /// Ends the connection's thread if it is idle. The next call starts a new one.
  void release_thread() const;
  /// Ends the connection for all copies. Later calls throw PeerError.
  void close() const;

 private:
  struct Connection;
  class TorchStore;

  template <typename Call>
  auto call(Call call) const;

  std::shared_ptr<Connection> connection_;
  std::string prefix_;
  std::optional<Deadline> deadline_;
  std::optional<int> pinned_to_;  // If set, the number of the only store that this copy may use.
};

/// Drops whatever c10d logs on the calling thread from now on. When a TCPStore loses its server, it
/// logs the exception with a stack trace and then throws it. We report that exception in our own
/// words, so every library thread that uses a store calls this first. What c10d logs on any other
/// thread is still printed.
void hide_c10d_log_on_this_thread();

}  // namespace rankmesh::detail
