#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh {

/// The options of join_jobs().
struct JoinOptions {
  /// This process's rank within its own job. Set both `rank` and `size`, or neither. By default
  /// they come from the launcher, and a process that has no launcher is a job of one rank.
  std::optional<int> rank;
  /// The number of ranks in this process's own job.
  std::optional<int> size;
  /// The device of the new groups. The default is the current GPU if there is one, and otherwise
  /// the CPU. All the jobs must use the same kind of device.
  std::optional<at::Device> device;
  /// How long to wait for the other jobs. It then becomes the timeout of the new groups. The jobs
  /// need not use the same value.
  Duration timeout = RuntimeSpec().timeout;
  /// The secret with which the ranks authenticate their connections. The default is
  /// $RANKMESH_SECRET. If that is unset, or this is an empty string, the jobs agree on a secret of
  /// their own.
  std::optional<std::string> secret;
  /// The name of this node. See ProcessGroupCollection::Builder::host().
  std::optional<std::string> host;
  /// Used by the Python package, so that status reports show Python stacks.
  detail::StackReader read_stack;
};

/// Builds one collection from several jobs that were launched separately, such as a trainer and an
/// inference server.
///
/// Every rank of every job calls it, with the same `address` and `jobs`, and with the name of its
/// own job as `job`. The address is a HOST:PORT that nothing else uses, and rank 0 of the first job
/// listens there. The call blocks until all ranks have arrived.
///
/// In the result, each job is a mesh with that job's name, and `world` holds their ranks in the
/// order of `jobs`. The collections that the jobs already have are not affected. Closing the result
/// does not wait for the other ranks to close it, so any job may leave first.
///
/// Throws ArgumentError if an argument is invalid, TimeoutError if a job does not arrive in time,
/// SetupError if the jobs disagree on a setting, and PeerError if a connection is lost meanwhile.
[[nodiscard]] ProcessGroupCollection join_jobs(const std::string& address,
                                               const std::vector<std::string>& jobs,
                                               const std::string& job,
                                               const JoinOptions& options = {});

}  // namespace rankmesh
