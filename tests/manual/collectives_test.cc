// The examples of docs/collectives.md.

#include <map>

#include "rankmesh/comm/autograd.h"
#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, CollectivesOperations) {
  with_thread_ranks("world_size: 2", [](const ProcessGroupCollection& pgs) {
    const Group group = pgs.world();
    const at::Tensor x = at::full({2, 3}, group.rank() + 1.0);
#include "rankmesh/tests/manual/collectives_1.h"
    EXPECT_TRUE(same(wide, at::full({2, 6}, 2.0)));
    EXPECT_TRUE(same(row, at::full({1, 6}, 4.0)));
    EXPECT_TRUE(same(received, at::full({2, 3}, 2.0)));
  });
}

TEST_F(Manual, CollectivesObjects) {
  with_thread_ranks("world_size: 2", [](const ProcessGroupCollection& pgs) {
    const Group group = pgs.world();
#include "rankmesh/tests/manual/collectives_2.h"
    EXPECT_THAT(lengths, testing::ElementsAre(10, 11));
    EXPECT_EQ(settings.at("lr"), 0.5);
  });
}

TEST_F(Manual, CollectivesHierarchy) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const at::Tensor gradients = at::ones({5});
#include "rankmesh/tests/manual/collectives_3.h"
    EXPECT_TRUE(same(gradients, at::full({5}, 4.0)));
  });
}

TEST_F(Manual, CollectivesAutograd) {
  with_thread_ranks("mesh: {tp: 2}", [](const ProcessGroupCollection& pgs) {
    const at::Tensor x = at::ones({1, 1});
    const at::Tensor weight_shard = at::full({1, 1}, pgs.tp().rank() + 1.0);
#include "rankmesh/tests/manual/collectives_4.h"
    EXPECT_TRUE(same(y, at::arange(1, 3, at::kFloat).view({1, 2})));
  });
}

}  // namespace
}  // namespace rankmesh::test
