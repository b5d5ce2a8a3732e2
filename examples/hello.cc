// The smallest rankmesh program: it sums a tensor over tp, and gathers rank numbers over pp.
//
//   rankmesh run examples/hello.yaml -- hello

#include <cstdlib>
#include <iostream>

#include <ATen/ops/ones.h>

#include "rankmesh/groups/process_group_collection.h"

int main(int argc, char** argv) try {
  const char* file = argc > 1 ? argv[1] : std::getenv("RANKMESH_SPEC");
  if (file == nullptr) throw std::invalid_argument("usage: hello SPEC");
  auto pgs = rankmesh::ProcessGroupCollection::Builder(rankmesh::load_spec(file)).build();

  const at::Tensor x = at::ones({4}, pgs.device());
  pgs.tp().all_reduce(x);
  const std::vector<int> stages = pgs.pp().cpu().all_gather_object(pgs.rank().value());

  std::cout << pgs.plan().describe(pgs.rank()) << ": x is " << x[0].item()
            << ", and the pipeline ends at rank " << stages.back() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
