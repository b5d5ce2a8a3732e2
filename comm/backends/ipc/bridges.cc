#include "rankmesh/comm/backends/ipc/bridges.h"

#include <fmt/format.h>

#include "rankmesh/comm/backends/nccl/communicator.h"
#include "rankmesh/control/hash.h"

namespace rankmesh::detail::ipc {

Bridges::Bridges(const Layout& layout, const ConnectContext& connecting) {
  const GroupInfo& group = connecting.spec.members;
  for (const Layout::Bridge& bridge : layout.bridges_of(group.rank)) connections_[bridge];
  for (auto& [bridge, connection] : connections_) {
    std::vector<int> ranks;
    for (const int member : layout.members_of(bridge)) {
      connection.rank_of_member[member] = static_cast<int>(ranks.size());
      ranks.push_back(group.ranks[member].value());
    }
    CommunicatorSpec spec = connecting.spec;
    spec.members.name += fmt::format(" (bridge {}.{}.{} of {:.8})", bridge.bit, bridge.if_clear,
                                     bridge.if_set, stable_hash(connecting.key));
    spec.members.ranks = Ranks(ranks);
    spec.members.rank = connection.rank_of_member.at(group.rank);
    connection.communicator = nccl_communicator(spec, connecting.discovery);
  }
}

// All members take the bridges in the same order, so they cannot deadlock.
void Bridges::connect(const Deadline& deadline) {
  for (const auto& [_, connection] : connections_) connection.communicator->connect(deadline);
}

int Bridges::rank_in(const Layout::Bridge& bridge, int member) const {
  return connections_.at(bridge).rank_of_member.at(member);
}

std::shared_ptr<DeviceWork> Bridges::launch(const Layout::Bridge& bridge,
                                            const DeviceLaunch& launch) {
  Connection& connection = connections_.at(bridge);
  std::shared_ptr<DeviceWork> work = connection.communicator->launch(launch);
  const std::scoped_lock lock(mutex_);
  return connection.last_work = std::move(work);
}

std::optional<std::string> Bridges::error() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [_, connection] : connections_) {
    // A peer that has finished and gone is no reason to fail the calls that do not need it.
    if (!connection.last_work || connection.last_work->done()) continue;
    if (auto error = connection.last_work->error()) return error;
  }
  return std::nullopt;
}

void Bridges::abort() {
  // If this fails, another thread is closing them, which ends in a bounded time.
  const std::unique_lock lock(closing_, std::try_to_lock);
  if (!lock) return;
  for (const auto& [_, connection] : connections_) connection.communicator->abort();
}

void Bridges::close() {
  const std::scoped_lock lock(closing_);
  for (const auto& [_, connection] : connections_) connection.communicator->begin_closing();
  for (const auto& [_, connection] : connections_) connection.communicator->close();
}

}  // namespace rankmesh::detail::ipc
