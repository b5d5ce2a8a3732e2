#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rankmesh/control/tree_rpc.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// Finds out which spares are alive. They have no rank, so they are asked on the endpoint of the
/// job's processes. This class is a handle that may be copied.
class SpareQuery {
 public:
  /// Makes this process answer with its `host`. The endpoint must not have started yet.
  SpareQuery(std::shared_ptr<Endpoint> endpoint, const std::string& host, Placement sites);

  /// Asks the processes with these numbers. Throws PeerError if the endpoint stops meanwhile.
  [[nodiscard]] std::vector<JobReport::Spare> ask(const std::vector<int>& spares) const;

 private:
  std::shared_ptr<Endpoint> endpoint_;
  TreeRpc rpc_;
  Placement sites_;
};

}  // namespace rankmesh::detail
