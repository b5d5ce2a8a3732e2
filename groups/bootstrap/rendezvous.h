#pragma once

#include <optional>

#include "rankmesh/control/store_client.h"
#include "rankmesh/groups/bootstrap/arrival.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// What the ranks agreed on. Processes are numbered here with the ranks first, in the order that
/// the spec's `pack` gave them, and then the spares.
struct RendezvousResult {
  StoreClient store;  ///< It has a prefix that no earlier attempt has used.
  Placement sites;    ///< Where each process runs.
  int process;        ///< This process's number.
  std::optional<int> store_host;
  std::uint64_t job;  ///< A random number that identifies the job.
  AddressBook addresses;
  std::string secret;  ///< Random bytes, which cannot be learned from the store.
  /// The table of the first process on this host, which all processes of the host share.
  HostRecordTable::Location host_records;
};

/// Meets the other ranks in `store`, and blocks until all have arrived. Each rank makes a constant
/// number of store operations, and the store's traffic is linear in the job. The store may hold the
/// keys of earlier attempts, finished or not.
///
/// Every rank that is present gets the same outcome. It throws SetupError for duplicate ranks,
/// settings that differ, or a placement that the plan cannot pack. It throws TimeoutError if some
/// ranks never arrive, and PeerError if the store goes away first.
RendezvousResult rendezvous(const StoreClient& store, Arrival self, const Plan& plan,
                            const Settings& settings, const Deadline& deadline);

}  // namespace rankmesh::detail
