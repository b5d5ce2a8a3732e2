// The examples of docs/spec.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, Plan) {
#include "rankmesh/tests/manual/spec_1.h"
  EXPECT_EQ(members.value().size(), 256);
  EXPECT_EQ(stage, 0);
  EXPECT_EQ(other, GlobalRank(1 + 512));
  EXPECT_EQ(next, GlobalRank(37 + 512));
}

}  // namespace
}  // namespace rankmesh::test
