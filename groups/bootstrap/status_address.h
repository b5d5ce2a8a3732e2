#pragma once

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/groups/bootstrap/join.h"

/// Lets a process outside a job, such as `rankmesh status`, find a rank to ask when it knows only
/// the address of the job's store.
namespace rankmesh::detail {

/// The endpoint of one of up to four ranks, any of which will report on the whole job.
struct StatusAddress {
  std::uint64_t job = 0;
  int rank = 0;  ///< The number of its process, which the handshake needs.
  Address address;
  std::string fingerprint;  ///< The fingerprint of the job's secret.
  /// The job's secret, encrypted for the job's user, if the ranks drew it themselves. Only the
  /// first entry in the store holds it.
  std::string encrypted_secret;

  auto fields() { return std::tie(job, rank, address, fingerprint, encrypted_secret); }
};

/// Publishes the job's status addresses. Every rank calls it, with `processes` and `addresses` in
/// the order of the ranks.
///
/// Rank 0 writes the addresses into the store. Since the store may freeze with its host, each of
/// the chosen ranks also binds a *marker*: a Unix socket whose name holds its address. The marker
/// exists for as long as the result lives.
std::shared_ptr<void> publish_status_address(const JoinedJob& joined,
                                             const std::vector<int>& processes,
                                             const AddressBook& addresses,
                                             const Deadline& deadline);

/// Returns the addresses in this host's markers for that port, newest first. If several jobs have
/// markers, only the newest job's are returned.
std::vector<StatusAddress> status_addresses_on_host(std::uint16_t store_port);
/// Reads the addresses from a job's store. If there is no job, it throws a SetupError that says
/// what is at that address instead.
std::vector<StatusAddress> status_addresses_in_store(const std::string& host, std::uint16_t port,
                                                     const Deadline& deadline);

}  // namespace rankmesh::detail
