// Each rank of the first node has its counterpart on the second do half of a matrix product.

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
  // The second node makes no matching call. It serves until the first has closed.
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
