#pragma once

#include <asio/io_context.hpp>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/control/tcp_connection.h"

namespace rankmesh::detail {

/// What one of the endpoints on a loop has for itself.
struct EndpointState {
  /// The generation of an endpoint outside the job, whose messages go to the newest.
  static constexpr int kOutsider = -2;

  int generation = kNoGeneration;
  AddressBook addresses;
  std::vector<int> processes;  ///< by rank; empty if they are the same
  std::map<std::string, Endpoint::Handler> handlers;

  // Changed under the loop's mutex.
  std::optional<PeerError> stopped;
  bool is_over = false;  ///< the loop has come to its stop
};

/// The listening socket and the loop behind a process's endpoints. It takes connections, and hands
/// each message to the endpoint of its generation.
class EventLoop {
 public:
  using State = std::shared_ptr<EndpointState>;

  /// The answer to a message of a generation that has ended.
  static constexpr const char* kOverTopic = "over";

  EventLoop(Identity self, State first, std::optional<Listener> listener);

  void run();
  /// Whatever was posted before still runs. With the first, the loop stops.
  void stop(const State& state, const PeerError& cause);
  /// Once it has stopped, and its thread has ended.
  void free();

  // With the mutex held.

  [[nodiscard]] const std::optional<PeerError>& why_stopped(const EndpointState& state) const {
    return state.stopped ? state.stopped : first->stopped;
  }
  /// These do nothing once `state` has stopped.
  void post(const State& state, std::function<void()> job);
  void post_after(const State& state, Duration delay, std::function<void()> job);

  // On the loop.

  /// Hands it the messages of its generation, beginning with those that came early.
  void serve(const State& state);
  void dial(TcpConnection& connection, const Address& address, Connection::Events events);

  const Identity self;
  const State first;
  TcpConnection::Context connections;
  std::atomic<std::int64_t> connection_count = 0;
  std::atomic<int> newest_generation = kNoGeneration;

  std::mutex mutex;
  std::condition_variable_any changed;
  bool is_running = false;

 private:
  using Accepted = std::shared_ptr<TcpConnection>;
  /// A connection that has not finished the handshake.
  struct PendingHandshake {
    Accepted connection;
    Deadline::Clock::time_point accepted_at;
  };

  void after(Duration delay, std::function<void()> job);
  void accept();
  void schedule_handshake_expiry();
  void close_pending_handshakes(Duration older_than);
  void dispatch(Message message, const Accepted& from);

  Claim listening_;
  std::optional<asio::io_context> io_{std::in_place};
  std::optional<asio::ip::tcp::acceptor> acceptor_;
  std::deque<PendingHandshake> pending_;  // oldest first
  bool is_expiry_scheduled_ = false;
  State served_ = first;  // of the latest generation that has started
  std::list<std::pair<Message, Accepted>> early_;
};

}  // namespace rankmesh::detail
