#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

class LargeGroup : public testing::TestWithParam<CpuBackend> {};
INSTANTIATE_TEST_SUITE_P(OnEach, LargeGroup, testing::ValuesIn(kCpuBackends));

TEST_P(LargeGroup, AGroupTooLargeForAFullMeshHasEveryOperationAndCanBeAborted) {
  on_processes(19, [](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu, timeout: 60s}", GetParam());
    const Group world = pgs.world();
    const Resources before = Resources::now();
    world.barrier();
    EXPECT_EQ(world.broadcast_object(rank, 7), 7);
    EXPECT_LT(Resources::now().descriptors - before.descriptors, 18);
    pgs.dp().barrier();

    const at::Tensor all = at::stack(values_of_all(19, {19}));
    EXPECT_TRUE(same(world.all_gather(all[rank]), all.flatten()));
    EXPECT_TRUE(same(world.all_to_all(all[rank]), all.select(1, rank)));
    EXPECT_TRUE(same(world.reduce_scatter(all[rank]), all.sum(0).narrow(0, rank, 1)));
    EXPECT_EQ(world.gather_object(rank, 3).size(), rank == 3 ? 19 : 0);
    pgs.dp().barrier();
    if (rank > 0) {
      const Pending<void> stuck = world.barrier_async();
      world.abort();
      EXPECT_THROW(stuck.wait(), AbortedError);
    }
    pgs.dp().barrier();
  });
}

}  // namespace
}  // namespace rankmesh::test
