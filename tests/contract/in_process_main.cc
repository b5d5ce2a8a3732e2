#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {

void on_every_rank(const std::function<void(const ProcessGroupCollection&)>& body) {
  run_ranks(kContractSpec, body);
}

}  // namespace rankmesh::test
