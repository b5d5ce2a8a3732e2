#include "rankmesh/control/event_loop.h"

#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/log.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;

// Anyone can open a connection, and each pending handshake costs a descriptor and under a kilobyte.
constexpr std::size_t kMostPendingHandshakes = 256;
constexpr Duration kHandshakeTimeout = 10s;
constexpr Duration kHandshakeTimeoutUnderLoad = 500ms;

std::function<void()> unless_over(const EventLoop::State& state, std::function<void()> job) {
  return [state, job = std::move(job)] {
    if (!state->is_over) job();
  };
}

}  // namespace

EventLoop::EventLoop(Identity self, State first, std::optional<Listener> listener)
    : self(std::move(self)), first(std::move(first)) {
  if (!listener) return;
  const auto own = asio::ip::make_address(this->first->addresses[this->self.rank].host);
  listening_ = listener->claim();
  acceptor_.emplace(*io_, own.is_v4() ? tcp::v4() : tcp::v6(), listener->release());
}

void EventLoop::run() {
  const auto until_stopped = asio::make_work_guard(*io_);
  if (acceptor_) accept();
  while (!io_->stopped()) {
    try {
      io_->run();
    } catch (const std::exception& error) {
      const std::string cause =
          fmt::format("the control endpoint of rank {} has failed: {}", self.rank, error.what());
      report_error(cause);
      stop(first, PeerError(cause));
    }
  }
  const std::scoped_lock lock(mutex);
  is_running = false;
  changed.notify_all();
}

void EventLoop::stop(const State& state, const PeerError& cause) {
  const std::scoped_lock lock(mutex);
  post(state, [this, state, why = std::string(cause.what())] {
    const bool is_all = state == first;
    if (is_all) io_->stop();
    if (is_all && acceptor_) shutdown(acceptor_->native_handle(), SHUT_RDWR);
    for (const auto& connection : std::vector(connections.open.begin(), connections.open.end())) {
      if (is_all || connection->generation == state->generation)
        connection->lose(PeerState::kUnreachable, why);
    }
    const std::scoped_lock ending(mutex);
    state->is_over = true;
    changed.notify_all();
  });
  if (!state->stopped) state->stopped = cause;
  changed.notify_all();
}

void EventLoop::free() {
  pending_.clear();
  early_.clear();
  acceptor_.reset();
  io_.reset();
  listening_.reset();
}

void EventLoop::post(const State& state, std::function<void()> job) {
  if (!why_stopped(*state)) asio::post(*io_, unless_over(state, std::move(job)));
}

void EventLoop::post_after(const State& state, Duration delay, std::function<void()> job) {
  if (!why_stopped(*state)) after(delay, unless_over(state, std::move(job)));
}

void EventLoop::serve(const State& state) {
  served_ = state;
  for (auto& [message, from] : std::exchange(early_, {})) {
    try {
      dispatch(std::move(message), from);
    } catch (const MalformedMessage& error) {
      from->refuse(error.what());
    }
  }
}

void EventLoop::dial(TcpConnection& connection, const Address& address, Connection::Events events) {
  connection.dial(tcp::socket(*io_), {asio::ip::make_address(address.host), address.port},
                  fmt::format("its address {} cannot be reached from {}", address.host,
                              acceptor_ ? first->addresses[self.rank].host : host_name()),
                  std::move(events));
}

void EventLoop::after(Duration delay, std::function<void()> job) {
  const auto timer = std::make_shared<asio::steady_timer>(*io_, delay);
  timer->async_wait([timer, job = std::move(job)](const asio::error_code& /*never*/) { job(); });
}

// While too many handshakes are pending, or no descriptor is free, new connections wait in the
// kernel's backlog.
void EventLoop::accept() {
  const auto later = [this] { after(20ms, [this] { accept(); }); };
  close_pending_handshakes(pending_.size() < kMostPendingHandshakes ? kHandshakeTimeout
                                                                    : kHandshakeTimeoutUnderLoad);
  if (pending_.size() >= kMostPendingHandshakes) return later();
  acceptor_->async_accept([this, later](const asio::error_code& error, tcp::socket socket) {
    if (error) {
      close_pending_handshakes(kHandshakeTimeoutUnderLoad);
      return later();
    }
    ++connection_count;
    const auto connection =
        std::make_shared<TcpConnection>(connections, Handshake(self, std::nullopt), kNoGeneration);
    connection->accept(std::move(socket), {[this, weak = std::weak_ptr(connection)](Message in) {
                         dispatch(std::move(in), weak.lock());
                       }});
    pending_.push_back({connection, Deadline::Clock::now()});
    if (!std::exchange(is_expiry_scheduled_, true)) schedule_handshake_expiry();
    accept();
  });
}

void EventLoop::schedule_handshake_expiry() {
  after(1s, [this] {
    close_pending_handshakes(kHandshakeTimeout);
    is_expiry_scheduled_ = !pending_.empty();
    if (is_expiry_scheduled_) schedule_handshake_expiry();
  });
}

void EventLoop::close_pending_handshakes(Duration older_than) {
  std::erase_if(pending_, [&, now = Deadline::Clock::now()](const PendingHandshake& pending) {
    const auto& [connection, accepted_at] = pending;
    if (connection->in_handshake() && now - accepted_at > older_than) connection->close();
    return !connection->in_handshake();
  });
}

void EventLoop::dispatch(Message message, const Accepted& from) {
  const int newest = newest_generation;
  const int generation =
      message.generation == EndpointState::kOutsider ? newest : message.generation;
  const bool is_for_first = generation == kNoGeneration;
  if (!is_for_first && generation < newest) return from->send({kOverTopic});
  const EndpointState& to = is_for_first ? *first : *served_;
  if (generation > to.generation) return void(early_.emplace_back(std::move(message), from));
  if (to.is_over) return from->close();
  from->generation = generation;
  const auto handler = to.handlers.find(message.topic);
  if (handler == to.handlers.end()) throw MalformedMessage("its topic is unknown");
  handler->second(std::move(message), from);
}

}  // namespace rankmesh::detail
