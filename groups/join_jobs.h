#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh {

struct JoinOptions {
  /// This process's, within its own job. Give both or neither; by default its launcher says.
  std::optional<int> rank;
  std::optional<int> size;
  /// By default the current GPU, if there is one. All the jobs need the same kind.
  std::optional<at::Device> device;
  /// Of joining, and then of the groups. The jobs need not agree on it.
  Duration timeout = RuntimeSpec().timeout;
  /// By default $RANKMESH_SECRET. If that is unset, or this is empty, the jobs agree on one.
  std::optional<std::string> secret;
  std::optional<std::string> host;  ///< as in the Builder
  detail::StackReader read_stack;   ///< for the Python package
};

/// Makes one collection of `jobs` that were launched apart. Every rank of each calls it, with the
/// same `address` and `jobs`, and the name of its own `job`. The first job's rank 0 listens at the
/// address, a HOST:PORT that nothing else uses.
///
/// Each job is a mesh of its name, and `world` has them in the order of `jobs`. The jobs' own
/// collections are not touched. Closing waits for no peer, so either job may leave.
[[nodiscard]] ProcessGroupCollection join_jobs(const std::string& address,
                                               const std::vector<std::string>& jobs,
                                               const std::string& job,
                                               const JoinOptions& options = {});

}  // namespace rankmesh
