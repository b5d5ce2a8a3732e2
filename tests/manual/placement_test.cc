// The examples of docs/placement.md.

#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, ThreeLevels) {
  const char* spec =
      "{world_size: 8, cluster: {ranks_per_domain: 4}, "
      "groups: {rack: {split: domain, sizes: [2, auto]}}}";
  with_thread_ranks(spec, [](const ProcessGroupCollection& pgs) {
    const at::Tensor gradients = at::ones({5});
#include "rankmesh/tests/manual/placement_1.h"
    EXPECT_TRUE(same(gradients, at::full({5}, 8.0)));
  });
}

TEST_F(Manual, NewGroupWithinANode) {
  on_two_nodes([](ProcessGroupCollection& pgs) {
    if (pgs.rank().value() >= 2) return;
#include "rankmesh/tests/manual/placement_2.h"
    EXPECT_THAT(pair.all_gather_object(pgs.rank().value()), testing::ElementsAre(0, 1));
  });
}

}  // namespace
}  // namespace rankmesh::test
