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

class EventLoop;
struct EndpointState;

/// How long a rank of a job with this size and timeout may be silent before it counts as frozen.
Duration silence_limit_for(int world_size, Duration timeout);

/// A rank's one listening socket and event loop. Whatever runs on the loop must not block, nor
/// take Python's lock. Thread-safe.
///
/// A MalformedMessage from a handler ends that connection. Any other exception on the loop is
/// reported and stops the endpoint, which fails everything that waits on it.
///
/// The constructor's ranks are the job's processes, as they met. Each *generation* of the job has a
/// further endpoint on the same socket and loop, with ranks and handlers of its own.
class Endpoint {
 public:
  using Handler = std::function<void(Message, const ConnectionPtr& from)>;
  /// So far, in both directions together.
  struct Traffic {
    std::int64_t messages, connections;
  };

  Endpoint(Listener listener, Identity self, AddressBook addresses, Duration silence_limit);
  /// For a process outside the job, which has no rank, and only dials.
  Endpoint(Identity self, AddressBook addresses);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() { stop(); }

  /// The endpoint whose rank r is `processes[r]` of this one. From now on, whoever sends a message
  /// of an earlier generation is refused, and their endpoint stops with the verdict kReplaced.
  std::shared_ptr<Endpoint> for_generation(int generation, std::vector<int> processes);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int world_size() const { return addresses().size(); }
  /// By rank.
  [[nodiscard]] const AddressBook& addresses() const;
  /// How long a rank may be silent before it counts as frozen. Its loop answers while it computes.
  [[nodiscard]] Duration silence_limit() const { return silence_limit_; }
  [[nodiscard]] Traffic traffic() const;

  /// Call it before start(). Until then, peers that dial this rank wait.
  void listen(const std::string& topic, Handler handler);
  void start();
  /// Loses its connections. Once it returns, nothing of its own runs on the loop. The first
  /// endpoint also stops those of the generations, and frees the port.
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
  Endpoint(std::shared_ptr<EventLoop> loop, std::shared_ptr<EndpointState> state, int rank,
           Duration silence_limit);

  std::shared_ptr<EventLoop> loop_;
  std::shared_ptr<EndpointState> state_;
  int rank_;
  Duration silence_limit_;
  Thread thread_;
};

}  // namespace rankmesh::detail
