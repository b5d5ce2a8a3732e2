#pragma once

#include <memory>
#include <optional>

#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/host_record_table.h"
#include "rankmesh/groups/bootstrap/job_store.h"
#include "rankmesh/groups/bootstrap/site.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// What a process has once it has met the others. See RendezvousResult for their numbers.
struct JoinedJob {
  JobStore store;
  StoreClient keys;  ///< under a prefix that no earlier job has used
  std::optional<int> store_host;
  Placement sites;
  Identity self;
  std::shared_ptr<Endpoint> endpoint;  ///< which has yet to start
  HostRecordTable host_records;
  /// Open if the ranks have agreed on their secret, so that the user has yet to learn it.
  Descriptor shared_secret;
  bool is_joint = false;  ///< of jobs that were launched apart, and end apart
};

/// Where jobs that were launched apart meet, and this process's place among all their ranks.
struct JoinTarget {
  JobStore store;
  Launch launch;
  std::string secret;  ///< if it is empty, the ranks agree on one
  Deadline deadline;
};

/// Meets the other ranks at the `given` store, or else where the launcher says.
/// Throws SetupError, TimeoutError or PeerError.
JoinedJob join_job(const Plan& plan, const Launch& launch, const Site& site,
                   const c10::intrusive_ptr<c10d::Store>& given, const JoinTarget* joint);

}  // namespace rankmesh::detail
