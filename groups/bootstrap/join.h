#pragma once

#include <memory>
#include <optional>

#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/host_record_table.h"
#include "rankmesh/groups/bootstrap/job_store.h"
#include "rankmesh/groups/bootstrap/site.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// What a process has after a successful rendezvous. RendezvousResult says how the processes are
/// numbered.
struct JoinedJob {
  JobStore store;
  StoreClient keys;  ///< The store, under a prefix that no earlier job has used.
  std::optional<int> store_host;
  Placement sites;
  Identity self;
  std::shared_ptr<Endpoint> endpoint;  ///< It has not been started yet.
  HostRecordTable host_records;
  /// Lets the user's other processes on this host read the job's secret. It is open only if the
  /// ranks drew the secret themselves, since the user does not know it then.
  Descriptor shared_secret;
  bool is_joint = false;  ///< It joins jobs that were launched separately, and end separately.
};

/// Says where jobs that were launched separately meet, and which rank this process has among all
/// their ranks.
struct JoinTarget {
  JobStore store;
  Launch launch;
  std::string secret;  ///< If it is empty, the ranks agree on a random one.
  Deadline deadline;
};

/// Runs the rendezvous, and blocks until it has ended. It uses the store of `joint` if that is not
/// null, or else the `given` store if there is one, or else the store that the launcher names.
///
/// Throws SetupError if the ranks do not fit together, TimeoutError if some never arrive, and
/// PeerError if the store is lost.
JoinedJob join_job(const Plan& plan, const Launch& launch, const Site& site,
                   const c10::intrusive_ptr<c10d::Store>& given, const JoinTarget* joint = nullptr);

}  // namespace rankmesh::detail
