#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/control/address_book.h"
#include "rankmesh/control/host_record_table.h"

namespace rankmesh::detail {

using Settings = std::map<std::string, std::string>;

/// What a process says about itself on arrival.
struct Arrival {
  int rank = 0;
  int world_size = 1;
  std::string fingerprint;  ///< of its settings
  std::string host;
  std::string domain;  ///< as in Site
  int pid = 0;
  Address address;
  bool hosts_store = false;
  bool needs_host = false;  ///< the store is another job's unless one of the ranks hosts it
  std::string public_key;
  HostRecordTable::Location host_records;  ///< which it offers to the other processes of its host

  auto fields() {
    return std::tie(rank, world_size, fingerprint, host, domain, pid, address, hosts_store,
                    needs_host, public_key, host_records);
  }
};

/// Returns the ranks that are not among `arrivals`, which must not be empty.
std::set<int> absent_ranks(const std::vector<Arrival>& arrivals);

/// Why these arrivals do not make a job, in lines that name the ranks.
struct ArrivalProblems {
  std::vector<std::string> conflicts;  ///< duplicate ranks, and settings that differ
  std::optional<std::string> absence;
};

ArrivalProblems find_problems(
    const std::vector<Arrival>& arrivals,
    const std::function<Settings(const std::string& fingerprint)>& settings_of);

}  // namespace rankmesh::detail
