#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

TEST(Replicas, WholeTensorsAreComparedWithinAStageAndShardsEverywhere) {
  with_thread_ranks("{world_size: 4, mesh: {pp: 2}}", [](const ProcessGroupCollection& pgs) {
    const at::Tensor own = values_of(pgs.coordinate("pp"), {3});
    pgs.check_replicas({{"w", own}});
    pgs.check_replicas({{"w", Shard(own, {2, 3}, {pgs.coordinate("pp"), 0})}});

    const auto throws = [](const char* phrase) {
      return testing::ThrowsMessage<MismatchError>(testing::HasSubstr(phrase));
    };
    const Shards tied = {{"w", own}};
    EXPECT_THAT([&] { pgs.check_replicas(tied); }, throws("\"w\" along pp"));
    const TensorDict drifted = {{"w", values_of(pgs.rank().value(), {3})}};
    EXPECT_THAT([&] { pgs.check_replicas(drifted); }, throws("\"w\" along dp"));
  });
}

}  // namespace
}  // namespace rankmesh::test
