// The examples of docs/resharding.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, Resharding) {
  with_thread_ranks("world_size: 2", [](const ProcessGroupCollection& pgs) {
    const Group group = pgs.world();
    const at::Tensor rows = at::full({2048, 1024}, group.rank(), at::kFloat);
    if (group.rank() == 0)
      return group.plan_reshard({{"w", Shard(rows, {4096, 1024}, {0, 0})}}, {}).run();
    const at::Tensor whole = at::full({4096, 1024}, -1.0);
#include "rankmesh/tests/manual/resharding_1.h"
    EXPECT_TRUE(same(whole, at::cat({at::zeros_like(rows), rows})));
  });
}

}  // namespace
}  // namespace rankmesh::test
