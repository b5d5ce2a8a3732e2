#include "rankmesh/groups/bootstrap/relay.h"

#include <algorithm>

#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/tree.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kRelayTopic = "relay";
/// How long a frozen process can hold up its relay, or those that it should relay to.
constexpr Duration kRelayTimeout = std::chrono::seconds(10);

/// Both sides see the relay as the only rank of a job.
AddressBook book_with(const Address& relay) {
  AddressBook book;
  book.add(relay);
  return book;
}

Deadline relay_deadline(const Deadline& deadline) {
  return Deadline(std::min(kRelayTimeout, deadline.remaining()));
}

}  // namespace

std::optional<int> relay_of(int rank) {
  return rank < kStoreReaders ? std::nullopt : std::optional(rank / kFanOut);
}

int relayed_by(int rank, int world_size) {
  static_assert(kStoreReaders % kFanOut == 0);
  return rank * kFanOut < kStoreReaders ? 0 : std::clamp(world_size - (rank * kFanOut), 0, kFanOut);
}

std::optional<std::string> fetch_from_relay(const Address& address, const Identity& job,
                                            const Deadline& deadline) {
  std::optional<std::string> text;
  bool is_lost = false;
  Endpoint endpoint(std::nullopt, job, book_with(address), kRelayTimeout);
  endpoint.start();
  const auto received = [&](Message message) {
    endpoint.signal([&] { text = std::move(message.body); });
  };
  const auto lost = [&](PeerState /*state*/, const std::string& /*why*/) {
    endpoint.signal([&] { is_lost = true; });
  };
  endpoint.connect(0, {received, lost})->send({kRelayTopic});
  endpoint.wait([&] { return text || is_lost; }, relay_deadline(deadline));
  endpoint.stop();
  return text;
}

void serve_as_relay(Listener listener, const std::string& host, const Identity& job,
                    const std::string& text, int count, const Deadline& deadline) {
  const AddressBook book = book_with({host, listener.port()});
  Endpoint endpoint(std::move(listener), job, book, kRelayTimeout);
  endpoint.listen(kRelayTopic, [&](const Message& /*request*/, const ConnectionPtr& from) {
    // A process hangs up once it has the text.
    from->on_lost([&](PeerState /*state*/, const std::string& /*why*/) {
      endpoint.signal([&] { --count; });
    });
    from->send({kRelayTopic, text});
  });
  endpoint.start();
  endpoint.wait([&] { return count <= 0; }, relay_deadline(deadline));
  endpoint.stop();
}

}  // namespace rankmesh::detail
