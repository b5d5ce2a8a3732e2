#include "rankmesh/control/endpoint.h"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <condition_variable>
#include <deque>
#include <map>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/errors.h"
#include "rankmesh/control/tcp_connection.h"
#include "rankmesh/control/tree.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;

// Strangers, who have not finished the handshake, cost a descriptor each and under a kilobyte.
constexpr std::size_t kMostStrangers = 256;
constexpr Duration kTimeToGreet = 10s;
constexpr Duration kTimeToGreetInACrowd = 500ms;

}  // namespace

struct Endpoint::Loop {
  struct Stranger {
    std::shared_ptr<TcpConnection> connection;
    Deadline::Clock::time_point came;
  };

  Identity self;
  AddressBook addresses;
  std::map<std::string, Handler> handlers;
  TcpConnection::Context connections;
  std::atomic<std::int64_t> connection_count = 0;

  std::mutex mutex;
  std::condition_variable_any changed;
  std::optional<std::string> stopped;  // the cause
  std::optional<asio::io_context> io{std::in_place};
  std::optional<tcp::acceptor> acceptor;
  std::deque<Stranger> strangers;  // oldest first
  bool sweeping = false;

  void run() {
    const auto until_stopped = asio::make_work_guard(*io);
    if (acceptor) accept();
    while (!io->stopped()) {
      try {
        io->run();
      } catch (const std::exception& error) {
        const std::string cause =
            fmt::format("the control endpoint of rank {} has failed: {}", self.rank, error.what());
        report_error(cause);
        stop(cause);
      }
    }
  }

  /// Whatever was posted before still runs.
  void stop(const std::string& cause) {
    const std::scoped_lock lock(mutex);
    if (stopped) return;
    stopped = cause;
    changed.notify_all();
    asio::post(*io, [this, cause] {
      io->stop();
      // A forked child may hold the descriptor too.
      if (acceptor) shutdown(acceptor->native_handle(), SHUT_RDWR);
      for (const auto& connection : std::exchange(connections.open, {}))
        connection->lose(PeerState::kUnreachable, cause);
    });
  }

  void after(Duration delay, std::function<void()> job) {
    const auto timer = std::make_shared<asio::steady_timer>(*io, delay);
    timer->async_wait([timer, job = std::move(job)](const asio::error_code& /*never*/) { job(); });
  }

  /// In a crowd, or without descriptors, newcomers wait in the kernel's backlog.
  void accept() {
    const auto later = [this] { after(20ms, [this] { accept(); }); };
    turn_away_strangers(strangers.size() < kMostStrangers ? kTimeToGreet : kTimeToGreetInACrowd);
    if (strangers.size() >= kMostStrangers) return later();
    acceptor->async_accept([this, later](const asio::error_code& error, tcp::socket socket) {
      if (error) turn_away_strangers(kTimeToGreetInACrowd);
      if (error) return later();
      ++connection_count;
      const auto connection =
          std::make_shared<TcpConnection>(connections, Handshake(self, std::nullopt));
      connection->accept(std::move(socket), {[this, weak = std::weak_ptr(connection)](Message in) {
                           dispatch(std::move(in), weak.lock());
                         }});
      strangers.push_back({connection, Deadline::Clock::now()});
      if (!std::exchange(sweeping, true)) sweep();
      accept();
    });
  }

  void sweep() {
    after(1s, [this] {
      turn_away_strangers(kTimeToGreet);
      sweeping = !strangers.empty();
      if (sweeping) sweep();
    });
  }

  void turn_away_strangers(Duration older_than) {
    std::erase_if(strangers, [&, now = Deadline::Clock::now()](const Stranger& stranger) {
      const auto& [connection, came] = stranger;
      if (connection->in_handshake() && now - came > older_than) connection->close();
      return !connection->in_handshake();
    });
  }

  void dispatch(Message message, const ConnectionPtr& from) {
    const auto handler = handlers.find(message.topic);
    if (handler == handlers.end()) throw MalformedMessage("its topic is unknown");
    handler->second(std::move(message), from);
  }
};

Endpoint::Endpoint(Listener listener, Identity self, AddressBook addresses, Duration timeout)
    : rank_(self.rank),
      world_size_(addresses.size()),
      loop_(std::make_shared<Loop>(std::move(self), std::move(addresses))),
      patience_(1s + (500ms * tree_height(world_size())) + std::min<Duration>(timeout / 600, 1s)) {
  const asio::ip::address own = asio::ip::make_address(loop_->addresses[rank()].host);
  loop_->acceptor.emplace(*loop_->io, own.is_v4() ? tcp::v4() : tcp::v6(), listener.release());
}

Endpoint::Endpoint(Identity self, AddressBook addresses)
    : rank_(self.rank),
      world_size_(addresses.size()),
      loop_(std::make_shared<Loop>(std::move(self), std::move(addresses))),
      patience_(1s) {}

const AddressBook& Endpoint::addresses() const {
  return loop_->addresses;
}

int Endpoint::generation() const {
  return loop_->connections.generation;
}

// On the loop, so that what was posted before keeps the generation that it was meant for.
void Endpoint::set_generation(int generation) {
  post([this, generation] { signal([&] { loop_->connections.generation = generation; }); });
  wait([&] { return this->generation() == generation; }, Deadline::never());
}

Endpoint::Traffic Endpoint::traffic() const {
  return {loop_->connections.messages, loop_->connection_count};
}

void Endpoint::listen(const std::string& topic, Handler handler) {
  loop_->handlers[topic] = std::move(handler);
}

void Endpoint::start() {
  thread_ = Thread("rankmesh-loop", [loop = loop_](const std::stop_token&) { loop->run(); });
}

void Endpoint::stop() {
  loop_->stop("the collection is closed");
  thread_.stop(kMaxTimeout);
  loop_->strangers.clear();
  loop_->handlers.clear();
  loop_->acceptor.reset();
  loop_->io.reset();
}

void Endpoint::check() const {
  const std::scoped_lock lock(loop_->mutex);
  if (loop_->stopped) throw PeerError(*loop_->stopped);
}

ConnectionPtr Endpoint::connect(int rank, Connection::Events events) {
  ++loop_->connection_count;
  const auto connection =
      std::make_shared<TcpConnection>(loop_->connections, Handshake(loop_->self, rank));
  post([this, rank, connection, events = std::move(events)]() mutable {
    const auto [host, port] = loop_->addresses[rank];
    connection->dial(
        tcp::socket(*loop_->io), {asio::ip::make_address(host), port},
        fmt::format("its address {} cannot be reached from {}", host,
                    loop_->acceptor ? loop_->addresses[this->rank()].host : host_name()),
        std::move(events));
  });
  return connection;
}

void Endpoint::post(std::function<void()> job) {
  const std::scoped_lock lock(loop_->mutex);
  if (!loop_->stopped) asio::post(*loop_->io, std::move(job));
}

void Endpoint::post_after(Duration delay, std::function<void()> job) {
  const std::scoped_lock lock(loop_->mutex);
  if (!loop_->stopped) loop_->after(delay, std::move(job));
}

bool Endpoint::wait(const std::function<bool()>& ready, const Deadline& deadline,
                    const std::stop_token& stop) {
  std::unique_lock lock(loop_->mutex);
  loop_->changed.wait_until(lock, stop, deadline.at(), [&] { return ready() || loop_->stopped; });
  if (!ready() && loop_->stopped) throw PeerError(*loop_->stopped);
  return ready();
}

void Endpoint::signal(const std::function<void()>& change) {
  const std::scoped_lock lock(loop_->mutex);
  change();
  loop_->changed.notify_all();
}

}  // namespace rankmesh::detail
