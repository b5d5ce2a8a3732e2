#include "rankmesh/control/endpoint.h"

#include <algorithm>
#include <utility>

#include "rankmesh/control/event_loop.h"
#include "rankmesh/control/tree.h"

namespace rankmesh::detail {
using namespace std::chrono_literals;

Duration silence_limit_for(int world_size, Duration timeout) {
  return 1s + (500ms * tree_height(world_size)) + std::min<Duration>(timeout / 600, 1s);
}

Endpoint::Endpoint(std::optional<Listener> listener, Identity self, AddressBook addresses,
                   Duration silence_limit)
    : state_(std::make_shared<EndpointState>()), rank_(self.rank), silence_limit_(silence_limit) {
  if (!listener) state_->generation = EndpointState::kOutsider;
  state_->addresses = std::move(addresses);
  loop_ = std::make_shared<EventLoop>(std::move(self), state_, std::move(listener));
}

Endpoint::Endpoint(std::shared_ptr<EventLoop> loop, std::shared_ptr<EndpointState> state, int rank,
                   Duration silence_limit)
    : loop_(std::move(loop)),
      state_(std::move(state)),
      rank_(rank),
      silence_limit_(silence_limit) {}

std::shared_ptr<Endpoint> Endpoint::for_generation(int generation, std::vector<int> processes) {
  const auto state = std::make_shared<EndpointState>(EndpointState{generation});
  for (const int process : processes) state->addresses.add(addresses()[process]);
  const auto rank = static_cast<int>(std::ranges::find(processes, rank_) - processes.begin());
  state->processes = std::move(processes);
  loop_->newest_generation = generation;
  return std::shared_ptr<Endpoint>(new Endpoint(loop_, state, rank, silence_limit_));
}

const AddressBook& Endpoint::addresses() const {
  return state_->addresses;
}

Endpoint::Traffic Endpoint::traffic() const {
  return {loop_->connections.messages, loop_->connection_count};
}

void Endpoint::listen(const std::string& topic, Handler handler) {
  state_->handlers[topic] = std::move(handler);
}

void Endpoint::start() {
  if (state_ != loop_->first) return post([this] { loop_->serve(state_); });
  const std::scoped_lock lock(loop_->mutex);
  thread_ = Thread("rankmesh-loop", [loop = loop_](const std::stop_token&) { loop->run(); });
  loop_->is_running = true;
}

void Endpoint::stop() {
  loop_->stop(state_, PeerError("the collection is closed"));
  if (state_ == loop_->first) {
    thread_.stop(kMaxTimeout);
    loop_->free();
  } else {
    std::unique_lock lock(loop_->mutex);
    loop_->changed.wait(lock, [&] { return state_->is_over || !loop_->is_running; });
    if (!state_->is_over) state_->is_over = true;
  }
  state_->handlers.clear();
}

void Endpoint::check() const {
  const std::scoped_lock lock(loop_->mutex);
  if (const auto& cause = loop_->why_stopped(*state_)) throw PeerError(*cause);
}

ConnectionPtr Endpoint::connect(int rank, Connection::Events events) {
  ++loop_->connection_count;
  const int process = state_->processes.empty() ? rank : state_->processes.at(rank);
  const auto connection = std::make_shared<TcpConnection>(
      loop_->connections, Handshake(loop_->self, process), state_->generation);
  events.received = [this, received = std::move(events.received)](Message message) {
    if (message.topic == EventLoop::kOverTopic)
      return loop_->stop(state_, PeerError(replaced_verdict().text, replaced_verdict()));
    if (received) received(std::move(message));
  };
  post([this, rank, connection, events = std::move(events)]() mutable {
    loop_->dial(*connection, addresses()[rank], std::move(events));
  });
  return connection;
}

void Endpoint::post(std::function<void()> job) {
  const std::scoped_lock lock(loop_->mutex);
  loop_->post(state_, std::move(job));
}

void Endpoint::post_after(Duration delay, std::function<void()> job) {
  const std::scoped_lock lock(loop_->mutex);
  loop_->post_after(state_, delay, std::move(job));
}

bool Endpoint::wait(const std::function<bool()>& ready, const Deadline& deadline,
                    const std::stop_token& stop) {
  std::unique_lock lock(loop_->mutex);
  const auto stopped = [&] { return loop_->why_stopped(*state_).has_value(); };
  loop_->changed.wait_until(lock, stop, deadline.at(), [&] { return ready() || stopped(); });
  if (!ready() && stopped()) throw PeerError(loop_->why_stopped(*state_).value());
  return ready();
}

void Endpoint::signal(const std::function<void()>& change) {
  const std::scoped_lock lock(loop_->mutex);
  change();
  loop_->changed.notify_all();
}

}  // namespace rankmesh::detail
