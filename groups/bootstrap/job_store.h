#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "rankmesh/control/address_book.h"
#include "rankmesh/control/network.h"
#include "rankmesh/control/store_client.h"
#include "rankmesh/groups/bootstrap/launcher.h"

namespace rankmesh::detail {

/// A rank's way to the job's store.
struct JobStore {
  StoreClient client;
  bool hosted_here = false;
  bool rank_0_hosts = false;
  /// A host by whose route this rank finds the address that its peers can reach.
  std::string route_to;
  /// The user's own store, whose server must outlive our connection to it.
  std::shared_ptr<void> keep_alive;
  std::uint16_t port = 0;  ///< at which the job met, unless that was no TCPStore
  /// If `client` has a prefix of the user's: the store without.
  StoreClient::Open without_prefix;
};

/// Joins the launcher's store. If the launcher has none, rank 0 starts it, or shares one that its
/// process has. Where the port is another job's, it throws and has written nothing there.
JobStore open_store(const Launch& launch, const Deadline& deadline);
bool have_ranks_met(const StoreClient& store);
/// In a store that rank 0 hosts, notes this process as the job's `rank`, for open_store to tell.
void register_member(const StoreClient& store, int rank, const Address& endpoint);

// The store of jobs that were launched apart. It serves one meeting.

JobStore host_joint_store(const Address& address, const Deadline& deadline);
/// If the jobs there have met already, it waits for that store to end, and throws PeerError.
JobStore find_joint_store(const Address& address, const std::string& hosting_job,
                          const Deadline& deadline);

/// Takes a connection of its own to the user's store.
JobStore adopt_store(const c10::intrusive_ptr<c10d::Store>& store, const Deadline& deadline);

/// Goes on with an empty store at `address`. Given the `listener` there, this process hosts it.
void move_store(JobStore& store, const Address& address, std::optional<Listener> listener,
                Duration timeout);

/// A store on a free loopback port, for ranks on this machine. It serves while `client` lives.
struct LocalStore {
  std::uint16_t port;
  StoreClient client;
};
LocalStore serve_local_store();

}  // namespace rankmesh::detail
