#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "rankmesh/comm/core/device_communicator.h"
#include "rankmesh/comm/core/host_communicator.h"
#include "rankmesh/control/connect_barrier.h"
#include "rankmesh/control/store_client.h"

namespace rankmesh::detail {

/// The two means by which the members of a communicator find one another.
struct PeerDiscovery {
  std::shared_ptr<ConnectBarrier> connect_barrier;
  StoreClient store;
};

/// What a backend can use while it connects one communicator.
struct ConnectContext {
  const PeerDiscovery& discovery;
  std::string key;  ///< It is the same on all members, and no other communicator of the job has it.
  const CommunicatorSpec& spec;
  Deadline deadline;
  std::stop_token stop;

  /// Waits until all members have come, and returns the `payload` of each. Call it once, before
  /// anything else that waits for a peer, since only this can say which member is missing.
  std::vector<std::string> wait_for_members(const std::string& payload = "") const;
  /// Returns a context with a key of its own, since each key allows only one wait_for_members().
  [[nodiscard]] ConnectContext step(std::string_view name) const;

  /// A member that cannot connect calls this instead of wait_for_members(). Every member then
  /// throws a SetupError whose text is this rank's description followed by `predicate`.
  [[noreturn]] void refuse(const std::string& predicate) const;
  /// Throws if the store is lost. A backend would hide that cause inside an error of its own.
  void require_store() const;
  /// Returns a part of the job's store that only this communicator uses.
  [[nodiscard]] c10::intrusive_ptr<c10d::Store> store() const;
};

/// Connects one communicator of a backend, and returns it. It may block.
template <typename Interface>
using Connect = std::function<std::shared_ptr<Interface>(const ConnectContext&)>;

/// Makes communicators that call `connect` on first use, which involves only their own members.
/// `connect` runs on a thread of its own, so a caller can give up at its deadline.
HostFactory lazy_host_factory(const std::string& backend, const PeerDiscovery& discovery,
                              Connect<HostCommunicator> connect);

/// Makes one such communicator for a device. Some backends have an object before it connects, so
/// that torch can show it. They pass the object that `connect` will return as `unconnected`, and
/// the others pass null.
std::shared_ptr<DeviceCommunicator> lazy_device_communicator(
    const std::string& backend, const PeerDiscovery& discovery,
    const Connect<DeviceCommunicator>& connect, const CommunicatorSpec& spec,
    std::shared_ptr<DeviceCommunicator> unconnected);

}  // namespace rankmesh::detail
