#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/control/address_book.h"
#include "rankmesh/control/host_record_table.h"

namespace rankmesh::detail {

/// The values that must be the same on all ranks, by name.
using Settings = std::map<std::string, std::string>;

/// What a process says about itself when it arrives at the rendezvous.
struct Arrival {
  int rank = 0;
  int world_size = 1;
  std::string fingerprint;  ///< A hash of its Settings.
  std::string host;
  std::string domain;  ///< See Site.
  int pid = 0;
  Address address;
  bool hosts_store = false;
  bool needs_host = false;  ///< If no rank hosts the store, the store is another job's.
  std::string public_key;
  HostRecordTable::Location host_records;  ///< The table that it offers to its host's processes.
  std::uint16_t relay_port = 0;            ///< It is set if this process is a relay; see relay.h.

  auto fields() {
    return std::tie(rank, world_size, fingerprint, host, domain, pid, address, hosts_store,
                    needs_host, public_key, host_records, relay_port);
  }
};

/// Returns the ranks that are not among `arrivals`, which must not be empty.
std::set<int> absent_ranks(const std::vector<Arrival>& arrivals);

/// Returns the reasons why these arrivals cannot be part of one job, such as duplicate ranks and
/// settings that differ. Each is a line of an error message. `arrivals` must not be empty, and
/// `settings_of` is called only if their fingerprints differ.
std::vector<std::string> find_conflicts(
    const std::vector<Arrival>& arrivals,
    const std::function<Settings(const std::string& fingerprint)>& settings_of);

}  // namespace rankmesh::detail
