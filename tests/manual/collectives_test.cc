// The examples of docs/collectives.md.

#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, Hierarchy) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const at::Tensor gradients = at::ones({5});
#include "rankmesh/tests/manual/collectives_1.h"
    EXPECT_TRUE(same(gradients, at::full({5}, 4.0)));
  });
}

}  // namespace
}  // namespace rankmesh::test
