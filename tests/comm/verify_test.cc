#include "rankmesh/cli/verify.h"

#include <gtest/gtest.h>

#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

TEST(Verify, PassesOnlyTheExactMembersInTheirOrder) {
  with_thread_ranks("world_size: 3", [](const ProcessGroupCollection& pgs) {
    EXPECT_EQ(cli::verify(pgs.world(), {0, 1, 2}, pgs.rank(), true), std::nullopt);
    EXPECT_EQ(cli::verify(pgs.world(), {0, 2, 1}, pgs.rank(), true), "all_gather");
    EXPECT_EQ(cli::verify(pgs.world(), {0, 1, 2, 3}, pgs.rank(), true), "size");
  });
}

}  // namespace
}  // namespace rankmesh::test
