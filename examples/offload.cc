// Shows remote calls. Each rank of the first node computes half of a matrix product, and asks the
// rank at the same position on the second node to compute the other half.
//
//   rankmesh run examples/offload.yaml --simulate-nodes -- offload

#include <cstdlib>
#include <iostream>

#include <ATen/ATen.h>

#include "rankmesh/groups/process_group_collection.h"

int main() try {
  const char* file = std::getenv("RANKMESH_SPEC");
  if (file == nullptr)
    throw std::invalid_argument("start it with `rankmesh run` or `rankmesh launch`");
  const auto pgs = rankmesh::ProcessGroupCollection::Builder(rankmesh::load_spec(file)).build();
  const rankmesh::Group counterparts = pgs.cross_node();

  counterparts.serve("multiply",
                     [rank = pgs.rank().value()](const at::Tensor& a, const at::Tensor& b) {
                       return std::pair(a.matmul(b), rank);
                     });
  // The second node has nothing more to do. As its collection closes, it keeps serving until the
  // first node has closed too.
  if (counterparts.rank() != 0) return 0;

  const at::Tensor a = at::randn({256, 64}, pgs.device());
  const at::Tensor b = at::randn({64, 32}, pgs.device());
  const auto halves = a.chunk(2);
  const auto pending =
      counterparts.call_async<std::pair<at::Tensor, int>>(1, "multiply", halves[1], b);
  const at::Tensor own = halves[0].matmul(b);
  const auto [theirs, helper] = pending.wait();

  const bool right = at::cat({own, theirs}).allclose(a.matmul(b), 1e-4, 1e-4) &&
                     helper == counterparts.ranks()[1].value();
  std::cout << "rank " << helper << " computed half for rank " << pgs.rank()
            << (right ? "\n" : ": WRONG\n");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
