#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "rankmesh/comm/control/store_client.h"
#include "rankmesh/groups/launcher.h"

namespace rankmesh::detail {

/// A rank's way to the job's store.
struct JobStore {
  StoreClient client;
  bool hosted_here = false;
  /// A host by whose route this rank finds the address that its peers can reach.
  std::string route_to;
  /// The user's own store, whose server must outlive our connection to it.
  std::shared_ptr<void> keep_alive;
};

/// Joins the launcher's store. If the launcher has none, rank 0 starts it.
JobStore open_store(const Launch& launch, const Deadline& deadline);

/// Takes a connection of its own to the user's store.
JobStore adopt_store(const c10::intrusive_ptr<c10d::Store>& store, const Deadline& deadline);

/// A store on a free loopback port, for ranks on this machine. It serves while `server` lives.
struct LocalStore {
  std::shared_ptr<void> server;
  std::uint16_t port;
};
LocalStore serve_local_store();

}  // namespace rankmesh::detail
