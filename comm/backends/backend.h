#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rankmesh/comm/core/gpu.h"
#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/runtime/lazy_communicator.h"
#include "rankmesh/control/watchdog.h"
#include "rankmesh/topology/partition.h"

namespace rankmesh::detail {

/// What a rank gives a backend, once the ranks have met.
struct BackendContext {
  GroupInfo world;
  Duration timeout;
  const AddressBook* addresses = nullptr;  ///< null in a job of one rank
  std::shared_ptr<Watchdog> watchdog;
  std::optional<Directory> directory;  ///< unset in a job of one rank
  Ranks launcher_ranks;                ///< by rank: the number that the launcher gave its process
  std::optional<Partition> nodes;      ///< unset in a job of one rank
};

/// A way to communicate. Each has a folder beside this file, and a line in registry.cc.
struct Backend {
  /// Every rank calls it.
  std::function<Transport(const BackendContext&)> transport;
  /// Why this process cannot use it, if it cannot. Asked before the ranks meet.
  std::optional<std::string> why_not;
  /// If set, runs on a background thread whenever some rank of the job has run into a failure.
  /// It is given this rank's recent calls on the device.
  std::function<void(const GroupInfo& world, const DeviceCalls& calls)> on_failure;
  /// If it is below kLargestTag. Asked once the transport is made.
  std::function<int()> largest_tag;
  /// If set, it describes the rank's device.
  std::function<Gpu(at::Device)> gpu;
};

/// Nothing, if this program has no backend of that name.
std::optional<Backend> find_backend(std::string_view name);

}  // namespace rankmesh::detail
