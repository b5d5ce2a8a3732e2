#pragma once

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/groups/bootstrap/join.h"

/// How a process outside a job finds a way in, knowing only the address of its store.
namespace rankmesh::detail {

/// The endpoint of one of a few ranks, any of which will speak for the job.
struct StatusAddress {
  std::uint64_t job = 0;
  int rank = 0;  ///< the number of its process, for the handshake
  Address address;
  std::string fingerprint;  ///< of the job's secret
  /// For the job's user, if the ranks have agreed on the secret. Only the first entry in the store
  /// holds it.
  std::string encrypted_secret;

  auto fields() { return std::tie(job, rank, address, fingerprint, encrypted_secret); }
};

/// Rank 0 writes the entries into the store. Since that may freeze with its host, each of them also
/// holds a *marker* for as long as the result lives: a local socket whose name says where it is.
/// `processes` and `addresses` are by rank.
std::shared_ptr<void> publish_status_address(const JoinedJob& joined,
                                             const std::vector<int>& processes,
                                             const AddressBook& addresses,
                                             const Deadline& deadline);

/// Those whose beacons are on this host, newest first.
std::vector<StatusAddress> status_addresses_on_host(std::uint16_t store_port);
/// Throws SetupError, which says what is at that address instead.
std::vector<StatusAddress> status_addresses_in_store(const std::string& host, std::uint16_t port,
                                                     const Deadline& deadline);

}  // namespace rankmesh::detail
