#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/groups/bootstrap/join.h"

/// Lets a process outside a job, such as `rankmesh status`, find a rank to ask when it knows only
/// the address of the job's store, or runs on one of the job's hosts.
namespace rankmesh::detail {

/// The endpoint of a rank, which will report on the whole job.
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

/// Publishes the job's status addresses. Every process calls it, with `processes` and `addresses`
/// in the order of the ranks.
///
/// Rank 0 writes the addresses of up to four ranks into the store. Every rank also binds a
/// *marker*: a Unix socket whose name holds its address. A spare binds markers for those four
/// ranks. The markers exist for as long as the result lives.
std::shared_ptr<void> publish_status_address(const JoinedJob& joined,
                                             const std::vector<int>& processes,
                                             const AddressBook& addresses,
                                             const Deadline& deadline);

/// A job that has markers on this host.
struct LocalJob {
  std::vector<StatusAddress> contacts;  ///< It is never empty.
  std::set<pid_t> pids;                 ///< The processes that hold the markers.

  [[nodiscard]] std::uint64_t id() const { return contacts.front().job; }
};

/// Returns this user's jobs on this host, or only those of the process `pid`, newest first.
std::vector<LocalJob> local_jobs(std::optional<pid_t> pid = {});
/// Returns the addresses in this host's markers of the newest job whose store has that port. They
/// serve even if the store is frozen.
std::vector<StatusAddress> status_addresses_on_host(std::uint16_t store_port);

/// What a store says about the jobs that have met at it.
struct StoreContents {
  std::vector<StatusAddress> contacts;
  /// If the store is torchrun's c10d rendezvous, this has the store of each job, by its run id.
  std::map<std::string, Address> torchrun_jobs;
};

/// Reads a store. If it leads to no job, this throws a SetupError that says what is at that address
/// instead.
StoreContents read_job_store(const std::string& host, std::uint16_t port, const Deadline& deadline);

}  // namespace rankmesh::detail
