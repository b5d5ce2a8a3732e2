#include "rankmesh/control/lifelines.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "rankmesh/control/encoding.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kTopic = "lifeline";

/// Makes closing the socket send a reset, so that the watcher does not take it for this process's
/// end.
void reset_on_close(const Descriptor& socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

bool has_hung_up(const Descriptor& socket) {
  pollfd state{.fd = socket.get(), .events = POLLRDHUP};
  return poll(&state, 1, 0) == 1;
}

}  // namespace

// After a reset only the first read fails, and later ones look like the end of the stream. So the
// socket is closed at the first failure, and nothing else reads or writes it.
void Lifelines::Watched::read() {
  while (socket) {
    std::array<char, 4096> buffer;
    const ssize_t count = recv(socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count <= 0) {
      has_ended = count == 0 && record && unparsed.empty();
      socket = Descriptor();
      return;
    }
    unparsed.append(buffer.data(), count);
    while (!unparsed.empty() && unparsed.size() > static_cast<unsigned char>(unparsed[0])) {
      record = unparsed.substr(1, static_cast<unsigned char>(unparsed[0]));
      unparsed.erase(0, 1 + record->size());
    }
  }
}

Lifelines::Lifelines(std::shared_ptr<Endpoint> endpoint, const std::string& first_record,
                     std::function<bool(int)> is_watched_otherwise)
    : endpoint_(std::move(endpoint)), is_watched_otherwise_(std::move(is_watched_otherwise)) {
  publish(first_record);
  endpoint_->listen(kTopic, std::bind_front(&Lifelines::take_watcher, this));
}

void Lifelines::watch(const std::set<int>& ranks) {
  const std::scoped_lock lock(mutex_);
  for (Watched& each : std::views::values(watched_)) each.read();
  std::erase_if(watched_, [&](const auto& entry) {
    const auto& [rank, each] = entry;
    return !ranks.contains(rank) || (!each.socket && !each.has_ended);
  });
  std::erase_if(watchers_, [](const auto& entry) {
    if (!has_hung_up(entry.second)) return false;
    reset_on_close(entry.second);
    return true;
  });
  for (const int rank : ranks) {
    if (watched_.contains(rank) || dialing_.contains(rank) || is_watched_otherwise_(rank)) continue;
    const auto lost = [this, rank](PeerState /*state*/, const std::string& /*why*/) {
      const std::scoped_lock failing(mutex_);
      dialing_.erase(rank);
      changed_.notify_all();
    };
    dialing_[rank] =
        endpoint_->connect(rank, {.lost = lost, .opened = [this, rank] { take_dialed(rank); }});
  }
}

void Lifelines::wait_until_mutual(const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline.at(), [&] {
    return dialing_.empty() && std::ranges::all_of(std::views::keys(watched_), [&](int rank) {
             return watchers_.contains(rank);
           });
  });
}

void Lifelines::publish(const std::string& record) {
  if (record.size() > kLongestRecord) throw std::length_error("a lifeline's record is too long");
  const std::scoped_lock lock(mutex_);
  record_ = static_cast<char>(record.size()) + record;
  std::erase_if(watchers_, [&](const auto& entry) { return !send_record(entry.second); });
}

std::map<int, std::string> Lifelines::ended() {
  const std::scoped_lock lock(mutex_);
  std::map<int, std::string> records;
  for (auto& [rank, each] : watched_) {
    each.read();
    if (each.has_ended) records[rank] = each.record.value();
  }
  return records;
}

void Lifelines::close() {
  const std::scoped_lock lock(mutex_);
  dialing_.clear();
  watched_.clear();
  watchers_.clear();
}

// A new socket has room for the request, so send() has written it by the time release() takes the
// socket.
void Lifelines::take_dialed(int rank) {
  const std::scoped_lock lock(mutex_);
  const ConnectionPtr connection = std::move(dialing_.extract(rank).mapped());
  if (is_watched_otherwise_(rank)) {
    connection->close();
  } else {
    connection->send({kTopic, encode(endpoint_->rank())});
    watched_[rank].socket = connection->release();
  }
  changed_.notify_all();
}

void Lifelines::take_watcher(const Message& request, const ConnectionPtr& from) {
  const int rank = decode<int>(request.body);
  Descriptor socket = from->release();
  const std::scoped_lock lock(mutex_);
  if (send_record(socket)) watchers_.emplace(rank, std::move(socket));
  changed_.notify_all();
}

bool Lifelines::send_record(const Descriptor& watcher) const {
  if (send(watcher.get(), record_.data(), record_.size(), MSG_DONTWAIT | MSG_NOSIGNAL) ==
      std::ssize(record_))
    return true;
  reset_on_close(watcher);
  return false;
}

}  // namespace rankmesh::detail
