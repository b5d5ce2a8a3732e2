// The examples of docs/spec.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, EachRankTakesTheRoleOfItsMesh) {
  const char* spec = "meshes: {trainer: {size: 2, tp: 2}, rollout: {size: 1, offset: 2}}";
  with_thread_ranks(spec, [](const ProcessGroupCollection& pgs) {
    std::vector<std::string> roles;
    const auto train = [&](const ProcessGroupCollection& own) { roles.push_back(own.tp().name()); };
    const auto& generate = train;
#include "rankmesh/tests/manual/spec_1.h"
    EXPECT_THAT(roles, testing::ElementsAre(pgs.rank().value() < 2 ? "trainer.tp" : "rollout.tp"));
  });
}

TEST_F(Manual, Plan) {
#include "rankmesh/tests/manual/spec_2.h"
  EXPECT_EQ(members.value().size(), 256);
  EXPECT_EQ(stage, 0);
  EXPECT_EQ(other, GlobalRank(1 + 512));
  EXPECT_EQ(next, GlobalRank(37 + 512));
}

}  // namespace
}  // namespace rankmesh::test
