#include <csignal>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

/// From a row on each member to a column on each.
ReshardPlan transposition(const Group& group, const at::Tensor& row, const at::Tensor& column) {
  const Shape shape = {group.size(), group.size(), row.size(-1)};
  return group.plan_reshard({{"w", Shard(row, shape, {group.rank(), 0, 0})}},
                            {{"w", Shard(column, shape, {0, group.rank(), 0})}});
}

TEST(Resharding, AGroupThatDialsOnDemandConnectsEveryPairThatItNeeds) {
  with_thread_ranks("world_size: 19", [](ProcessGroupCollection& pgs) {
    const at::Tensor whole = values_of(0, {19, 19, 5});
    const int rank = pgs.world().rank();
    const at::Tensor column = at::zeros({19, 1, 5});
    transposition(pgs.world(), whole[rank], column).run();
    EXPECT_TRUE(same(column, whole.narrow(1, rank, 1)));
  });
}

TEST(Resharding, AMemberThatIsDeadOrFrozenIsNamed) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const auto body = [&](int rank) {
      const ProcessGroupCollection pgs = build("runtime: {device: cpu}");
      const ReshardPlan plan =
          transposition(pgs.world(), at::ones({3, 1 << 20}), at::zeros({3, 1, 1 << 20}));
      plan.run();
      pgs.world().cpu().barrier();
      if (rank == 2) {
        // In the middle of some run.
        std::thread([signal] {
          std::this_thread::sleep_for(100ms);
          std::raise(signal);
        }).detach();
      }
      try {
        while (true) plan.run({.timeout = 2s});
      } catch (const CommunicationError& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("world reshard on rank"));
        EXPECT_THAT(error.verdict().culprits, testing::ElementsAre(GlobalRank(2)));
      }
    };
    on_processes(3, body, 2, 30s);
  }
}

}  // namespace
}  // namespace rankmesh::test
