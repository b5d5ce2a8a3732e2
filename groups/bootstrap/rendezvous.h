#pragma once

#include <optional>

#include "rankmesh/control/store_client.h"
#include "rankmesh/groups/bootstrap/arrival.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// What the ranks agreed on.
struct RendezvousResult {
  StoreClient store;  ///< under a prefix that no earlier attempt has used
  /// Here and below, processes are the ranks as `pack` has numbered them, and then the spares.
  Placement sites;
  int process;
  std::optional<int> store_host;
  std::uint64_t job;  ///< a random number
  AddressBook addresses;
  std::string secret;                      ///< random bytes, which cannot be learned from the store
  HostRecordTable::Location host_records;  ///< of the first process on this one's host
};

/// Meets the other ranks, in a constant number of store operations. Every rank that is there gets
/// the same outcome: a SetupError for duplicate ranks, different settings or a placement that the
/// plan cannot pack, and a TimeoutError for
/// ranks that never came. The store may hold the keys of earlier attempts, finished or not.
///
/// A PeerError means that the store went away first.
RendezvousResult rendezvous(const StoreClient& store, Arrival self, const Plan& plan,
                            const Settings& settings, const Deadline& deadline);

}  // namespace rankmesh::detail
