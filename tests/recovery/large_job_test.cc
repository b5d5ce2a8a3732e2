#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

// They take turns on a few cores, and so need the silence limit that a long timeout gives.
TEST(Regroup, HundredsOfRanksAgreeOverTheNetwork) {
  with_thread_ranks("{world_size: 300, mesh: {tp: 2}, runtime: {timeout: 10m}}",
                    [](const ProcessGroupCollection& pgs) {
                      for (const int generation : {1, 2}) {
                        const Change change = pgs.regroup();
                        EXPECT_EQ(change.generation, generation);
                        EXPECT_THAT(change.lost, testing::IsEmpty());
                      }
                    });
}

}  // namespace
}  // namespace rankmesh::test
