#include "rankmesh/testing/run_ranks.h"

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include <ATen/ATen.h>
#include <gtest/gtest-spi.h>

#include "rankmesh/testing/matchers.h"
#include "rankmesh/tests/support/matchers.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Pgs = ProcessGroupCollection;

// The default timeout is ten minutes, so a test that waited for it would not pass.

template <typename Body>
auto running(const char* spec, const Body& body, const RunOptions& options = {}) {
  return [=] { run_ranks(spec, body, options); };
}

TEST(RunRanks, AnExceptionNamesItsRankAndReleasesTheOthers) {
  const auto body = [](Pgs& pgs) {
    if (pgs.rank() == GlobalRank(2)) throw std::logic_error("the user's own");
    pgs.world().barrier();
  };
  EXPECT_THAT(running("mesh: {tp: 2, dp: 2}", body, {.seed = 17}),
              Raises<RankError>("rank 2 (tp 0, dp 1) with seed 17", "the user's own"));
}

TEST(RunRanks, AFailedAssertionNamesItsRankAndReleasesTheOthers) {
  const auto body = [](Pgs& pgs) {
    ASSERT_NE(pgs.rank().value(), 1);
    pgs.world().barrier();
  };
  testing::TestPartResultArray failures;
  {
    const testing::ScopedFakeTestPartResultReporter capture(
        testing::ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS, &failures);
    EXPECT_THROW(run_ranks("world_size: 3", body), DeadlockError);
  }
  ASSERT_EQ(failures.size(), 1);
  EXPECT_THAT(failures.GetTestPartResult(0).message(), testing::HasSubstr("rank 1 (dp 1)"));
}

TEST(RunRanks, AMismatchShowsWhatEachRankPassed) {
  using Call = std::function<void(const Group&, bool odd)>;
  const std::vector<std::tuple<Call, std::string, std::string>> cases = {
      {[](const Group& g, bool odd) {
         if (odd) {
           g.barrier();
         } else {
           g.all_reduce(at::ones({2}));
         }
       },
       "barrier", "all_reduce"},
      {[](const Group& g, bool odd) { g.all_reduce(at::ones(odd ? Shape{3, 2} : Shape{2, 3})); },
       "[3, 2]", "[2, 3]"},
      {[](const Group& g, bool odd) { g.all_gather(at::ones({2}, odd ? at::kInt : at::kFloat)); },
       "int32", "float32"},
      {[](const Group& g, bool odd) { g.all_reduce(at::ones({2}), {.op = odd ? "max" : "sum"}); },
       "max", "sum"},
      {[](const Group& g, bool odd) { g.broadcast(at::ones({2}), odd ? 1 : 0); }, "root 1",
       "root 0"}};
  for (const auto& [call, odd, usual] : cases) {
    const auto body = [call = call](Pgs& pgs) { call(pgs.dp(), pgs.dp().rank() == 1); };
    EXPECT_THAT(running("world_size: 3", body),
                Raises<RankError>("rank 1 (dp 1) calls", odd, "ranks [0, 2] call", usual));
  }
}

TEST(RunRanks, DeadlocksAreShown) {
  const auto both_send_first = [](Pgs& pgs) {
    pgs.dp().send(at::ones({1}), pgs.dp().next());
    pgs.dp().recv(at::ones({1}), pgs.dp().prev());
  };
  EXPECT_THAT(running("world_size: 2", both_send_first),
              Raises<DeadlockError>("dp send #1", "ranks [0, 1] wait for one another"));
  const auto opposite_orders = [](Pgs& pgs) {
    (pgs.dp().rank() == 0 ? pgs.dp() : pgs.world()).barrier();
  };
  EXPECT_THAT(running("world_size: 2", opposite_orders, {.seed = 3}),
              Raises<DeadlockError>("seed 3", "dp barrier #1", "world barrier #1", "cycle"));
  const auto early_return = [](Pgs& pgs) {
    if (pgs.dp().rank() != 2) pgs.dp().broadcast(at::ones({1}), 0);
  };
  EXPECT_THAT(running("world_size: 3", early_return),
              Raises<DeadlockError>("rank 2 (dp 2) never entered dp broadcast #1", "left early"));
}

TEST(RunRanks, SlowRanksThreadsAndHandlersAreNeverReported) {
  run_ranks("world_size: 2", [](Pgs& pgs) {
    const Group dp = pgs.dp();
    const auto dawdle = [&] { std::this_thread::sleep_for(dp.rank() * 200ms); };
    dawdle();
    dp.barrier();
    // Rank 1's own thread waits, and only its helper can end the wait.
    const std::jthread helper([&] {
      dawdle();
      if (dp.rank() == 1) dp.cpu().send_object(5, 0);
    });
    if (dp.rank() == 0) {
      EXPECT_EQ(dp.cpu().recv_object<int>(1), 5);
    }
    dp.barrier();
    dp.serve("dawdle", dawdle);
    if (dp.rank() == 0) dp.call(1, "dawdle");
    dp.barrier();
  });
}

TEST(RunRanks, SeedsChangeTheOrderInWhichRanksProceed) {
  std::set<std::vector<int>> orders;
  for (std::uint32_t seed = 0; seed < 10; ++seed) {
    std::mutex mutex;
    std::vector<int> order;
    const auto body = [&](Pgs& pgs) {
      const std::scoped_lock lock(mutex);
      order.push_back(pgs.rank().value());
    };
    run_ranks("world_size: 4", body, {.seed = seed});
    orders.insert(order);
  }
  EXPECT_GT(orders.size(), 2);
}

TEST(RunRanks, AnInjectedFaultReachesTheOthersAsItWouldInAJob) {
  for (const Fault::Kind kind : {Fault::Kind::kDie, Fault::Kind::kStall}) {
    std::atomic<int> told = 0;
    const auto body = [&](Pgs& pgs) {
      pgs.dp().all_reduce(at::ones({1}));
      try {
        pgs.dp().all_reduce(at::ones({1}));
      } catch (const CommunicationError& error) {
        EXPECT_EQ(dynamic_cast<const TimeoutError*>(&error) != nullptr,
                  kind == Fault::Kind::kStall);
        EXPECT_THAT(error.verdict().culprits, ElementsAre(GlobalRank(1)));
        ++told;
      }
    };
    run_ranks("world_size: 3", body, {.faults = {{kind, 1, "dp", "all_reduce", 2}}});
    EXPECT_EQ(told, 2);
  }
  EXPECT_THAT(running("world_size: 2", [](Pgs&) {}, {.faults = {{.rank = 1}}}),
              Raises<ArgumentError>("never struck"));
}

TEST(RunRanks, PlacementIsSimulated) {
  const auto body = [](Pgs& pgs) {
    const int rank = pgs.rank().value();
    EXPECT_EQ(pgs.node().all_gather_object(rank), rank == 1 ? std::vector{1} : (std::vector{0, 2}));
    EXPECT_EQ(pgs.cross_node().all_gather_object(rank),
              rank == 2 ? std::vector{2} : (std::vector{0, 1}));
  };
  run_ranks("{}", body, {.hosts = {"a", "b", "a"}});
}

TEST(RunRanks, EachOfSeveralMeshesHasItsOwnCollection) {
  run_ranks("meshes: {a: {size: 2, tp: 2}, b: {size: 3, offset: 2}}", [](Pgs& pgs) {
    const Pgs b = pgs.mesh("b");
    if (pgs.rank().value() < 2) {
      EXPECT_THAT([&] { std::ignore = b.dp(); },
                  Raises<UnsetGroupError>("mesh b has only ranks 2-4"));
      return;
    }
    EXPECT_THAT(b.world().all_gather_object(b.coordinates().dp), ElementsAre(0, 1, 2));
    EXPECT_EQ(b.dp(), pgs["b.dp"]);
  });
}

TEST(RunRanks, AThousandAndTwentyFourWork) {
  run_ranks("{world_size: 1024, mesh: {tp: 8, cp: 2, pp: 4}}", [](Pgs& pgs) {
    const at::Tensor total = at::full({}, pgs.rank().value(), at::kLong);
    for (const Group& group : {pgs.tp(), pgs.cp(), pgs.dp(), pgs.pp()}) group.all_reduce(total);
    EXPECT_EQ(total.item<int>(), 1023 * 512);
  });
}

}  // namespace
}  // namespace rankmesh::test
