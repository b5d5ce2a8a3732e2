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

/// The state that each of the endpoints on one loop has for itself.
struct EndpointState {
  /// The generation of an endpoint outside the job. Its messages go to the newest generation.
  static constexpr int kOutsider = -2;

  int generation = kNoGeneration;
  AddressBook addresses;
  std::vector<int> processes;  ///< The process of each rank. Empty if ranks are processes.
  std::map<std::string, Endpoint::Handler> handlers;

  // These two change only while the loop's mutex is held.
  std::optional<PeerError> stopped;
  bool is_over = false;  ///< The loop has carried out the stop, and runs none of its jobs.
};

/// The listening socket and the event loop behind all of a process's endpoints. It accepts
/// connections, and hands each message to the endpoint of the message's generation. Only Endpoint
/// uses this class.
class EventLoop {
 public:
  using State = std::shared_ptr<EndpointState>;

  /// The topic of the answer to a message from a generation that has ended.
  static constexpr const char* kOverTopic = "over";

  EventLoop(Identity self, State first, std::optional<Listener> listener);

  /// Runs the loop on the calling thread until the first endpoint stops.
  void run();
  /// Stops one endpoint, after the jobs that it has already posted. If it is the first endpoint,
  /// the whole loop stops. Any thread may call it.
  void stop(const State& state, const PeerError& cause);
  /// Frees the sockets. The loop must have stopped, and its thread must have ended.
  void free();

  // The caller of the next three methods must hold `mutex`.

  [[nodiscard]] const std::optional<PeerError>& why_stopped(const EndpointState& state) const {
    return state.stopped ? state.stopped : first->stopped;
  }
  /// These two do nothing once `state` has stopped.
  void post(const State& state, std::function<void()> job);
  void post_after(const State& state, Duration delay, std::function<void()> job);

  // Only the loop's thread may call the next two methods.

  /// Starts to hand `state` the messages of its generation, beginning with those that came early.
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
  std::deque<PendingHandshake> pending_;  // The oldest is first.
  bool is_expiry_scheduled_ = false;
  State served_ = first;                           // The latest generation that has started.
  std::list<std::pair<Message, Accepted>> early_;  // For generations that have not started.
};

}  // namespace rankmesh::detail
