#include "rankmesh/groups/bootstrap/slurm.h"

#include "rankmesh/control/errors.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::detail {

std::string first_host(const std::string& node_list) {
  std::string host;
  bool is_valid = true;
  for (std::size_t at = 0; is_valid && at < node_list.size() && node_list[at] != ','; ++at) {
    if (node_list[at] != '[') {
      host += node_list[at];
      continue;
    }
    const auto end = node_list.find(']', at);
    const auto digits = node_list.find_first_not_of("0123456789", at + 1) - at - 1;
    is_valid = end != std::string::npos && digits > 0;
    host += node_list.substr(at + 1, digits);
    at = end;
  }
  if (is_valid && !host.empty()) return host;
  throw SetupError("SLURM_STEP_NODELIST is " + quote(node_list) +
                   ", which is not a valid list of nodes; set MASTER_ADDR");
}

}  // namespace rankmesh::detail
