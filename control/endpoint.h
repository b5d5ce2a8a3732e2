#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "rankmesh/control/address_book.h"
#include "rankmesh/control/connection.h"
#include "rankmesh/control/deadline.h"
#include "rankmesh/control/handshake.h"
#include "rankmesh/control/network.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

/// A rank's one listening socket and event loop. Whatever runs on the loop must not block, nor
/// take Python's lock. Thread-safe.
///
/// A MalformedMessage from a handler ends that connection. Any other exception on the loop is
/// reported and stops the endpoint, which fails everything that waits on it.
class Endpoint {
 public:
  using Handler = std::function<void(Message, const ConnectionPtr& from)>;
  /// So far, in both directions together.
  struct Traffic {
    std::int64_t messages, connections;
  };

  /// `timeout` is the job's.
  Endpoint(Listener listener, Identity self, AddressBook addresses, Duration timeout);
  /// For a process outside the job, which has no rank, and only dials.
  Endpoint(Identity self, AddressBook addresses);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() { stop(); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int world_size() const { return world_size_; }
  [[nodiscard]] const AddressBook& addresses() const;
  /// How long a rank may be silent before it counts as frozen. Its loop answers while it computes.
  [[nodiscard]] Duration patience() const { return patience_; }
  [[nodiscard]] int generation() const;
  void set_generation(int generation);
  [[nodiscard]] Traffic traffic() const;

  /// Call it before start(). Until then, peers that dial this rank wait.
  void listen(const std::string& topic, Handler handler);
  void start();
  /// Loses every connection and frees the port. Once it returns, nothing runs on the loop.
  void stop();
  /// Throws PeerError, with the cause, if it has stopped.
  void check() const;

  // Once it has stopped, these three do nothing.

  /// Returns at once. What is sent meanwhile leaves when the connection has opened.
  ConnectionPtr connect(int rank, Connection::Events events);
  void post(std::function<void()> job);
  void post_after(Duration delay, std::function<void()> job);

  /// For a thread that needs something from the loop. Returns whether `ready` held before the
  /// deadline or `stop`, and throws as check() does. It is asked under the lock that signal()
  /// holds.
  bool wait(const std::function<bool()>& ready, const Deadline& deadline,
            const std::stop_token& stop = {});
  void signal(const std::function<void()>& change);

 private:
  struct Loop;

  int rank_;
  int world_size_;
  std::shared_ptr<Loop> loop_;
  Duration patience_;
  Thread thread_;
};

}  // namespace rankmesh::detail
