#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rankmesh/comm/backends/common/lazy_communicator.h"
#include "rankmesh/comm/core/record.h"
#include "rankmesh/control/watchdog.h"
#include "rankmesh/topology/partition.h"

namespace rankmesh::detail {

/// What a rank gives a backend after the rendezvous. A job of one rank has no `addresses`,
/// `discovery` or `nodes`.
struct BackendContext {
  GroupInfo world;
  Duration timeout;
  const AddressBook* addresses = nullptr;
  std::shared_ptr<Watchdog> watchdog;
  std::optional<PeerDiscovery> discovery;
  Ranks launcher_ranks;  ///< For each rank, the number that the launcher gave its process.
  std::optional<Partition> nodes;
  bool ipc = true;  ///< Whether ranks that share a GPU may use CUDA IPC.
};

/// The entry points of one backend, such as Gloo or NCCL. Each backend has a folder in
/// comm/backends/, and a line in registry.cc. It leaves unset what it does not offer.
struct BackendProvider {
  /// These set the backend up for one generation, for CPU tensors and for those on a device. Every
  /// rank of the job calls the same one.
  std::function<HostFactory(const BackendContext&)> on_host;
  std::function<DeviceFactory(const BackendContext&)> on_device;
  /// The reason why this process cannot use the backend. It is read before the rendezvous.
  std::optional<std::string> why_not;
  /// Runs on a background thread whenever any rank of the job has had a failure. It is given this
  /// rank's recent calls on the device.
  std::function<void(const GroupInfo& world, const DeviceCalls& calls)> on_failure;
  /// Returns the largest tag of a transfer, for a backend whose limit is below kLargestTag. It is
  /// called after `on_host`.
  std::function<int()> largest_tag;
  /// Describes the rank's device.
  std::function<Gpu(at::Device)> gpu;
};

}  // namespace rankmesh::detail
