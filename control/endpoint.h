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

/// Returns how long a rank may be silent before it counts as frozen, in a job of this size and with
/// this timeout.
Duration silence_limit_for(int world_size, Duration timeout);

/// A rank's one listening socket and event loop, through which it exchanges control messages with
/// the other ranks. Any thread may call its methods. Handlers and posted jobs run on the loop's
/// thread, where they must not block or take Python's GIL.
///
/// If a handler throws MalformedMessage, only that connection is closed. Any other exception on the
/// loop is printed and stops the endpoint, which fails everything that waits on it.
///
/// The ranks of the first endpoint are the job's processes, as the rendezvous numbered them. Each
/// generation of the job has a further endpoint on the same socket and loop, with its own ranks and
/// handlers.
class Endpoint {
 public:
  using Handler = std::function<void(Message, const ConnectionPtr& from)>;
  /// Counts the messages and connections so far, in both directions together.
  struct Traffic {
    std::int64_t messages, connections;
  };

  /// A process outside the job passes no listener. It has no rank, and can only dial.
  Endpoint(std::optional<Listener> listener, Identity self, AddressBook addresses,
           Duration silence_limit);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() { stop(); }

  /// Returns the endpoint of a new generation, whose rank r is rank `processes[r]` of this one.
  /// From now on, a message from an earlier generation is refused, and its sender's endpoint stops
  /// with the verdict kReplaced.
  std::shared_ptr<Endpoint> for_generation(int generation, std::vector<int> processes);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int world_size() const { return addresses().size(); }
  /// Returns the address of each rank.
  [[nodiscard]] const AddressBook& addresses() const;
  /// Returns how long a rank may be silent before it counts as frozen. A rank that is busy
  /// computing is not silent, because its event loop still answers.
  [[nodiscard]] Duration silence_limit() const { return silence_limit_; }
  [[nodiscard]] Traffic traffic() const;

  /// Sets the handler for the messages of a topic. It must be called before start().
  void listen(const std::string& topic, Handler handler);
  /// Starts to handle messages. Until then, peers that dial this rank wait.
  void start();
  /// Closes this endpoint's connections. Once it returns, none of its handlers or jobs runs on the
  /// loop. Stopping the first endpoint also stops those of all generations, and frees the port.
  void stop();
  /// Throws a PeerError with the cause if the endpoint has stopped.
  void check() const;

  // The next three methods do nothing once the endpoint has stopped.

  /// Starts to connect to `rank`, and returns at once. Messages that are sent in the meantime are
  /// queued until the connection is open.
  ConnectionPtr connect(int rank, Connection::Events events);
  /// These run `job` on the event loop.
  void post(std::function<void()> job);
  void post_after(Duration delay, std::function<void()> job);

  /// Blocks a thread other than the loop's until `ready` returns true, the deadline passes or
  /// `stop` is requested. Returns the last result of `ready`, and throws as check() does.
  bool wait(const std::function<bool()>& ready, const Deadline& deadline,
            const std::stop_token& stop = {});
  /// Runs `change`, and wakes the threads in wait(). Both `change` and `ready` run under the same
  /// lock, so they may share state.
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
