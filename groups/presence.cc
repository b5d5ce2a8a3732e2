#include "rankmesh/groups/presence.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <sstream>
#include <system_error>
#include <utility>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

namespace rankmesh::detail {

Presence::Presence(const StoreClient& store, GlobalRank self, const std::string& address)
    : store_(store.under("presence").until(Deadline(Duration::zero()))), address_(address) {
  const Listener listener = listen_on(address);
  descriptor_ = listener.descriptor;
  auto give_up = c10::make_scope_exit([&] { withdraw(); });
  store.under("presence")
      .set(std::to_string(self.value()), fmt::format("{} {}", address, listener.port));
  give_up.release();
}

Presence::~Presence() {
  withdraw();
}

bool Presence::has_ended(GlobalRank rank) const {
  return knock(rank, Duration(100)).error == ECONNREFUSED;
}

std::optional<std::string> Presence::why_unreachable(GlobalRank rank) const {
  const auto [address, error] = knock(rank, Duration(500));
  if (error == 0) return std::nullopt;
  return fmt::format("its address {} cannot be reached from {} ({})", address, address_,
                     std::generic_category().message(error));
}

void Presence::withdraw() {
  if (descriptor_ < 0) return;
  // A forked child may hold the descriptor too.
  shutdown(descriptor_, SHUT_RDWR);
  close(std::exchange(descriptor_, -1));
}

Presence::Knock Presence::knock(GlobalRank rank, Duration patience) const {
  try {
    std::istringstream in(store_.find(std::to_string(rank.value())).value_or(""));
    Knock result;
    if (std::uint16_t port = 0; in >> result.address >> port)
      result.error = try_connect(result.address, port, patience);
    return result;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace rankmesh::detail
