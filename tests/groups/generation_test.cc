#include <thread>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

void expect_working(const Group& group, c10d::ProcessGroup& as_torch) {
  const at::Tensor total = at::stack(values_of_all(group.size(), {3})).sum(0);
  Tensors tensors = {values_of(group.rank(), {3})};
  as_torch.allreduce(tensors)->wait();
  EXPECT_TRUE(same(tensors[0], total));
  EXPECT_TRUE(same(group.ring_shift(values_of(group.rank(), {3})), values_of(group.prev(), {3})));
  EXPECT_EQ(group.cpu().broadcast_object(group.rank(), 1), 1);
  EXPECT_EQ(group.call<int>(group.next(), "rank"), group.next());
}

void outlast_generations(const ProcessGroupCollection& pgs) {
  const Group tp = pgs.tp();
  const auto as_torch = tp.torch();
  tp.serve("rank", [rank = tp.rank()] { return rank; });
  tp.set_timeout(42s);
  for (int generation = 0; generation < 3; ++generation) {
    EXPECT_FALSE(tp.is_initialized());
    expect_working(tp, *as_torch);
    EXPECT_THAT(pgs.regroup().lost, testing::IsEmpty());
    EXPECT_EQ(pgs.generation(), generation + 1);
  }
  EXPECT_EQ(tp.torch(), as_torch);
  EXPECT_EQ(tp.timeout(), 42s);
  EXPECT_EQ(tp.trace().back().sequence, 1);
}

TEST(Generations, HandlesStayValidAndConnectAgainOnFirstUse) {
  on_processes(4, [](int /*rank*/) {
    outlast_generations(build("{mesh: {tp: 2}, runtime: {device: cpu}}"));
  });
}

TEST(Generations, SoTheyDoOnInProcessRanks) {
  run_ranks("mesh: {tp: 2, pp: 2}", outlast_generations);
}

TEST(Generations, TheCommunicatorsOfTheLastAreFreed) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu}");
    const auto after_a_generation = [&] {
      pgs.dp().all_reduce(pgs.dp().ring_shift(values_of(rank, {2})));
      const Resources connected = Resources::now();
      pgs.regroup();
      const Resources dropped = Resources::now();
      EXPECT_LT(dropped.threads, connected.threads);
      return dropped.threads;
    };
    const int first = after_a_generation();
    const int descriptors = Resources::now().descriptors;
    for (int generation = 0; generation < 20; ++generation) EXPECT_LE(after_a_generation(), first);
    // The peer may already be waiting at a connect barrier.
    EXPECT_LE(Resources::now().descriptors, descriptors + 3);
  });
}

TEST(Generations, AGroupThatFailedWorksInTheNextAndItsVerdictsAreRight) {
  const SharedCounter judged;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu}");
    const Group dp = pgs.dp();
    dp.serve("rank", [=] { return rank; });
    // In the first, it is the connect barrier that fails.
    for (int generation = 1; generation <= 2; ++generation) {
      if (rank == 0) {
        EXPECT_THAT([&] { dp.barrier({.timeout = 200ms}); },
                    Raises<TimeoutError>("alive but late"));
        judged.add();
      }
      judged.wait_for(generation);
      pgs.regroup();
      expect_working(dp, *dp.torch());
    }
  });
}

TEST(Generations, ARankThatDoesNotComeIsNamedAndAllCanTryAgain) {
  const SharedCounter tried;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu}");
    pgs.set_timeout(2s);
    tried.wait_for(rank);
    EXPECT_THAT([&] { pgs.regroup(); },
                Raises<RecoveryError>("rank 1 (dp 1) did not come to regroup within the timeout"));
    EXPECT_THROW(pgs.dp().barrier(), PeerError);
    tried.add();
    EXPECT_EQ(pgs.regroup().generation, 1);
    EXPECT_EQ(pgs.dp().broadcast_object(rank, 1), 1);
  });
}

}  // namespace
}  // namespace rankmesh::test
