#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "rankmesh/control/address_book.h"
#include "rankmesh/control/network.h"
#include "rankmesh/control/store_client.h"
#include "rankmesh/groups/bootstrap/launcher.h"

namespace rankmesh::detail {

/// A rank's connection to the job's store, with what is known about where that store runs.
struct JobStore {
  StoreClient client;
  bool hosted_here = false;
  bool rank_0_hosts = false;
  /// The rank listens on the local address that leads to this host, so that its peers can reach it.
  std::string route_to;
  /// Holds the store that the user gave, whose server must outlive our connection to it.
  std::shared_ptr<void> keep_alive;
  std::uint16_t port = 0;  ///< The port of the rendezvous, or 0 if it used no TCPStore.
  /// If the user gave a PrefixStore, this opens the store beneath it. Otherwise it is empty.
  StoreClient::Open without_prefix;
};

/// Connects to the launcher's store. If the launcher hosts none, rank 0 starts one, or shares the
/// one that its process already has on the port.
///
/// Throws TimeoutError if the store does not appear in time, and PeerError if it goes away. If the
/// port belongs to another job, it throws SetupError without having written anything there.
JobStore open_store(const Launch& launch, const Deadline& deadline);
/// Returns whether a rendezvous has ever succeeded in this store.
bool have_ranks_met(const StoreClient& store);
/// Records this process as the job's `rank`, in a store that rank 0 hosts. This lets open_store()
/// recognise a process that does not belong to the running job.
void register_member(const StoreClient& store, int rank, const Address& endpoint);

// The next two functions are for join_jobs(), which joins jobs that were launched separately. Their
// joint store serves a single rendezvous.

/// Starts the joint store. Throws SetupError if the address is not this host's, or the port is
/// taken.
JobStore host_joint_store(const Address& address, const Deadline& deadline);
/// Connects to the joint store, and throws TimeoutError if it does not appear in time. If the store
/// there has already served a rendezvous, this waits for it to end and then throws PeerError, so
/// that the caller can try again.
JobStore find_joint_store(const Address& address, const std::string& hosting_job,
                          const Deadline& deadline);

/// Opens a separate connection to a store that the user gave.
JobStore adopt_store(const c10::intrusive_ptr<c10d::Store>& store, const Deadline& deadline);

/// Switches `store` to a new, empty store at `address`. The process that passes the `listener` for
/// that address hosts it.
void move_store(JobStore& store, const Address& address, std::optional<Listener> listener,
                Duration timeout);

/// A store on a free loopback port, for ranks on this machine. It runs for as long as `client`
/// lives.
struct LocalStore {
  std::uint16_t port;
  StoreClient client;
};
LocalStore serve_local_store();

}  // namespace rankmesh::detail
