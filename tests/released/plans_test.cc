#include <gmock/gmock.h>

#include "rankmesh/topology/plan.h"

namespace {

constexpr const char* kFile = "tests/released/every_key.yaml";

TEST(ReleasedPlans, GiveOneRanksPart) {
  const rankmesh::Plan plan(rankmesh::load_spec(kFile, {"world_size=null"}), /*world_size=*/1024);
  const rankmesh::GlobalRank rank(37);
  EXPECT_EQ(plan.group_of("dp_cp", rank).value().size(), 256);
  EXPECT_EQ(plan.mesh().coordinates(rank).pp, 0);
  EXPECT_EQ(plan.mesh().rank_at({.tp = 1, .pp = 1}), rankmesh::GlobalRank(513));
  EXPECT_EQ(plan.mesh().next_stage(rank), rankmesh::GlobalRank(549));
  EXPECT_FALSE(plan.mesh().is_last_stage(rank));
}

TEST(ReleasedPlans, RefuseAWrongSpec) {
  EXPECT_THROW(rankmesh::Plan(rankmesh::load_spec(kFile, {"mesh.tp=3"})), rankmesh::SpecError);
}

}  // namespace
