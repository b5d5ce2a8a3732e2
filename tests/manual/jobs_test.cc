// The examples of docs/jobs.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, JobsBuilding) {
  on_processes(4, [](int /*rank*/) {
#include "rankmesh/tests/manual/jobs_1.h"
    EXPECT_EQ(pgs.world_size(), 4);
    EXPECT_THROW(pgs.world().barrier(), AbortedError);
  });
}

TEST_F(Manual, JobsFillingByHand) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
#include "rankmesh/tests/manual/jobs_2.h"
    EXPECT_EQ(custom.tp(), pgs.node());
    EXPECT_EQ(custom["hcp.1"], pgs.cross_node());
  });
}

}  // namespace
}  // namespace rankmesh::test
