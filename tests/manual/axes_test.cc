// The examples of docs/axes.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, OwnAxes) {
  with_thread_ranks("mesh: {axes: {ulysses: 2, ring: 2}}", [](const ProcessGroupCollection& pgs) {
#include "rankmesh/tests/manual/axes_1.h"
    EXPECT_EQ(position, pgs.rank().value() / 2);
    EXPECT_EQ(ring.rank(), position);
    ASSERT_EQ(sizes.size(), 2);
    EXPECT_EQ(sizes[1].name, "ring");
    EXPECT_EQ(sizes[1].size, 2);
    EXPECT_EQ(first, GlobalRank(2));
  });
}

}  // namespace
}  // namespace rankmesh::test
