#include <algorithm>
#include <csignal>
#include <thread>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/testing/fake_rank.h"
#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using Collection = ProcessGroupCollection;
using testing::ElementsAre;

std::vector<int> numbers(const std::vector<GlobalRank>& ranks) {
  return {ranks.begin(), ranks.end()};
}

std::vector<int> launcher_ranks(const Collection& pgs) {
  return pgs.world().all_gather_object(pgs.launcher_rank());
}

/// Every rank that is left fails in a barrier, which the faults strike at.
void lose_ranks(const Collection& pgs) {
  try {
    pgs.world().barrier();
    ADD_FAILURE() << "nobody was lost";
  } catch (const CommunicationError&) {
    EXPECT_TRUE(pgs.has_failed());
  }
}

RunOptions killing(const std::vector<int>& ranks) {
  RunOptions options;
  for (const int rank : ranks) options.faults.push_back({.rank = rank, .operation = "barrier"});
  return options;
}

TEST(Regroup, ASpareTakesThePlaceOfTheStoresHostAndTheOtherEndsWithTheJob) {
  const SharedCounter unused;
  const auto body = [&](int process) {
    auto pgs =
        Builder(parse_spec("{mesh: {tp: 2}, runtime: {device: cpu, spares: 2}}")).try_build();
    if (!pgs) return unused.add();
    const auto kept = pgs->dp().torch();
    const std::array old_stores = {pgs->store(), pgs->store()->clone(), kept->getStore()};
    const Group pair = pgs->rank().value() < 2 ? pgs->new_group("pair", {1, 0}) : pgs->tp();
    if (pgs->generation() == 0) {
      pgs->world().barrier();
      pair.barrier();
      if (process == 0) raise(SIGKILL);
      // Rank 3 waits for one that is alive, and that will never send.
      EXPECT_THAT(
          [&] {
            if (process == 3) {
              pgs->tp().recv(at::ones({1}), 0);
            } else {
              pgs->world().barrier();
            }
          },
          Raises<PeerError>("rank 0"));
      pgs->regroup();
      for (const auto& store : old_stores) {
        EXPECT_THAT([&] { store->add("count", 1); }, Raises<PeerError>("lost with all its keys"));
        EXPECT_THAT([&] { store->clone()->get("count"); }, Raises<PeerError>("take a new handle"));
      }
    }
    EXPECT_EQ(pgs->generation(), 1);
    EXPECT_FALSE(pgs->has_failed());
    EXPECT_THAT(numbers(pgs->last_change().value().lost), ElementsAre(0));
    EXPECT_THAT(launcher_ranks(*pgs), ElementsAre(4, 1, 2, 3));
    Tensors ones = {at::ones({1})};
    kept->allreduce(ones)->wait();
    EXPECT_EQ(ones[0].item<float>(), 2);
    pair.barrier();
    if (process == 4) {
      EXPECT_THAT([&] { pgs->tp().send(ones[0], 7); },
                  Raises<ArgumentError>("rank 0 (tp 0, dp 0; launched as 4)"));
    }
    pgs->store()->add("count", 1);
    kept->getStore()->add("count", 1);
    pgs->world().barrier();
    EXPECT_EQ(pgs->store()->add("count", 0), 4);
    EXPECT_EQ(kept->getStore()->add("count", 0), 2);
    EXPECT_EQ(pgs->status().ranks.size(), 4);
    pgs->world().barrier();
  };
  on_processes(6, body, 0);
  EXPECT_EQ(unused.value(), 1);
}

TEST(Regroup, AFrozenRankThatWakesIsToldAndNothingThatItSendsIsTaken) {
  const SharedCounter told;
  on_processes(4, [&](int process) {
    const Collection pgs = build("runtime: {device: cpu, spares: 1, timeout: 2s}");
    const Group world = pgs.world();
    std::atomic<int> calls = 0;
    world.serve("poison", [&] { return ++calls; });
    const at::Tensor value = at::full({1}, process == 1 ? 1000.0F : 1.0F);
    pid_t frozen = 0;
    if (pgs.generation() == 0) {
      frozen = world.broadcast_object(getpid(), 1);
      world.barrier();
      if (process == 1) {
        raise(SIGSTOP);
        EXPECT_THAT([&] { world.call<int>(0, "poison"); }, Raises<PeerError>("was replaced"));
        EXPECT_THAT([&] { world.all_reduce(value); }, Raises<PeerError>("was replaced"));
        EXPECT_THAT([&] { pgs.regroup(); }, Raises<ExcludedError>("rank 1 (dp 1) was replaced"));
        return told.add();
      }
      lose_ranks(pgs);
      EXPECT_THAT(numbers(pgs.regroup().lost), ElementsAre(1));
    }
    world.barrier();
    if (process == 0) kill(frozen, SIGCONT);
    told.wait_for(1);
    world.all_reduce(value);
    EXPECT_EQ(value.item<float>(), 3);
    EXPECT_EQ(calls, 0);
    pgs.close();
  });
}

TEST(Regroup, ARankThatDiesBeforeItsGroupConnectsIsNotWaitedFor) {
  const auto body = [](int process) {
    const Collection pgs = build("runtime: {device: cpu, spares: 1}");
    if (process == 1) raise(SIGKILL);
    if (process == 0) {
      EXPECT_THAT([&] { pgs.dp().barrier(); }, Raises<PeerError>("rank 1 (dp 1)", "is dead"));
      pgs.regroup();
    }
    EXPECT_THAT(launcher_ranks(pgs), ElementsAre(0, 2));
  };
  on_processes(3, body, 1, 30s);
}

TEST(Regroup, AWholeNodeIsReplacedByAWholeNode) {
  RunOptions options = killing({0, 1});
  options.hosts = {"a", "a", "b", "b", "c", "d", "d"};
  run_ranks(
      "{mesh: {tp: 2}, groups: {tp: {within: node}}, runtime: {spares: 3}}",
      [](const Collection& pgs) {
        if (pgs.generation() == 0) {
          lose_ranks(pgs);
          pgs.regroup();
        }
        EXPECT_THAT(launcher_ranks(pgs), ElementsAre(5, 6, 2, 3));
      },
      options);
}

TEST(Regroup, ASpareThatWouldBreakAWithinIsRefused) {
  RunOptions options = killing({0});
  options.hosts = {"a", "a", "b", "b", "c"};
  run_ranks(
      "{mesh: {tp: 2}, groups: {tp: {within: node}}, runtime: {spares: 1}}",
      [](const Collection& pgs) {
        lose_ranks(pgs);
        EXPECT_THAT([&] { pgs.regroup(); }, Raises<RecoveryError>("tp must stay within a node"));
      },
      options);
}

TEST(Regroup, RanksThatAskForDifferentThingsAreNamed) {
  run_ranks("world_size: 3", [](const Collection& pgs) {
    EXPECT_THAT(
        [&] {
          if (pgs.rank().value() == 2) {
            std::ignore = pgs.shrink("dp");
          } else {
            pgs.regroup();
          }
        },
        Raises<RecoveryError>("ranks [0, 1] called regroup(), but rank 2 called shrink('dp')"));
  });
}

TEST(Regroup, ARankWithoutPeersJustGoesOn) {
  for (const Collection& pgs :
       {build("runtime: {device: cpu}"), FakeRank(parse_spec("world_size: 4"), 1).groups()}) {
    pgs.world().abort();
    EXPECT_EQ(pgs.regroup().generation, 1);
    pgs.world().barrier();
    pgs.suspend();
    EXPECT_TRUE(pgs.is_suspended());
    pgs.resume();
    EXPECT_EQ(pgs.shrink("dp").generation(), 2);
  }
}

TEST(Shrink, WithNoSpareTheWholeReplicasGoOnUnderNewNumbers) {
  const auto body = [](int process) {
    const Collection pgs = build("{mesh: {tp: 2}, runtime: {device: cpu}}");
    const Group old = pgs.world();
    const auto store = pgs.store();
    old.barrier();
    if (process == 0) raise(SIGKILL);
    lose_ranks(pgs);
    EXPECT_THAT([&] { pgs.regroup(); },
                Raises<RecoveryError>("has 0 spare(s) left", "rank 0 (tp 0, dp 0) ended"));
    if (process == 1) {
      EXPECT_THAT([&] { std::ignore = pgs.shrink("dp"); }, Raises<ExcludedError>("was left out"));
      return;
    }
    const Collection smaller = pgs.shrink("dp");
    pgs.close();
    EXPECT_THROW(old.barrier(), Error);
    const Change change = smaller.last_change().value();
    EXPECT_EQ(change.generation, 1);
    EXPECT_THAT(numbers(change.lost), ElementsAre(0));
    EXPECT_THAT(numbers(change.previous_ranks), ElementsAre(2, 3, 4, 5));
    EXPECT_EQ(smaller.rank().value(), process - 2);
    EXPECT_THAT(launcher_ranks(smaller), ElementsAre(2, 3, 4, 5));
    EXPECT_EQ(smaller.dp().size(), 2);
    EXPECT_THROW(store->add("count", 1), PeerError);
    EXPECT_EQ(smaller.store()->add("count", 0), 0);
    smaller.tp().serve("process", [=] { return process; });
    EXPECT_EQ(smaller.tp().call<int>(smaller.tp().next(), "process"), process ^ 1);
  };
  on_processes(6, body, 0);
}

TEST(Shrink, AStoreThatLivesKeepsTheJobsKeysButANewGroupGetsNoneOfAnOldOnes) {
  const auto body = [](int process) {
    const Collection pgs = build("{mesh: {tp: 2}, runtime: {device: cpu}}");
    const auto store = pgs.store();
    store->add("count", 1);
    pgs.tp().torch()->getStore()->add("count", 1);
    pgs.world().barrier();
    if (process == 2) raise(SIGKILL);
    lose_ranks(pgs);
    if (process == 3) {
      EXPECT_THROW(std::ignore = pgs.shrink("dp"), ExcludedError);
      return;
    }
    const Collection smaller = pgs.shrink("dp");
    EXPECT_EQ(store->add("count", 0), 6);
    EXPECT_EQ(smaller.tp().torch()->getStore()->add("count", 0), 0);
  };
  on_processes(6, body, 2);
}

TEST(Shrink, ReplicasThatShareTheirExpertsGoTogether) {
  std::atomic<int> left = 0;
  run_ranks(
      "{world_size: 6, mesh: {ep: 2}}",
      [&](const Collection& pgs) {
        lose_ranks(pgs);
        if (pgs.rank().value() == 2) {
          EXPECT_THROW(std::ignore = pgs.shrink("dp"), ExcludedError);
          return;
        }
        EXPECT_THAT(launcher_ranks(pgs.shrink("dp")), ElementsAre(0, 1, 4, 5));
        ++left;
      },
      killing({3}));
  EXPECT_EQ(left, 4);
}

TEST(Shrink, AnyAxisOfReplicasWillDoAndASpareCanStillComeAfterwards) {
  RunOptions options = killing({1});
  options.faults.push_back({.rank = 2, .operation = "barrier", .occurrence = 2});
  run_ranks(
      "{mesh: {axes: {replica: 3, shard: 2}}, runtime: {spares: 1}}",
      [](Collection pgs) {
        if (pgs.generation() == 0) {
          lose_ranks(pgs);
          try {
            pgs = pgs.shrink("replica");
          } catch (const ExcludedError&) {
            EXPECT_EQ(pgs.rank().value(), 4);
            return;
          }
          lose_ranks(pgs);
          pgs.regroup();
        }
        EXPECT_THAT(launcher_ranks(pgs), ElementsAre(0, 6, 3, 5));
        EXPECT_EQ(pgs["replica"].size(), 2);
      },
      options);
}

TEST(Shrink, WhereNoReplicaIsWholeAllGetOneError) {
  run_ranks(
      "{world_size: 4, mesh: {tp: 2}}",
      [](const Collection& pgs) {
        EXPECT_THAT([&] { std::ignore = pgs.shrink("tp"); }, Raises<ArgumentError>("no replicas"));
        lose_ranks(pgs);
        EXPECT_THAT(
            [&] { std::ignore = pgs.shrink("dp"); },
            Raises<RecoveryError>("every replica along dp has lost a rank", "ranks [0, 3] ended"));
      },
      killing({0, 3}));
}

TEST(Suspend, ARankThatDoesNotComeIsNamed) {
  const SharedCounter judged;
  on_processes(3, [&](int rank) {
    const Collection pgs = build("runtime: {device: cpu}");
    pgs.set_timeout(2s);
    if (rank != 2) {
      EXPECT_THAT([&] { pgs.suspend(); }, Raises<TimeoutError>("suspend", "rank 2 (dp 2)"));
      EXPECT_FALSE(pgs.is_suspended());
      judged.add();
    }
    judged.wait_for(2);
    pgs.regroup();
    pgs.suspend();
    EXPECT_TRUE(pgs.is_suspended());
  });
}

TEST(Suspend, AGroupThatHasFailedOnOneRankStopsAll) {
  run_ranks("world_size: 2", [](const Collection& pgs) {
    if (pgs.rank().value() == 1) pgs.dp().abort();
    EXPECT_THAT([&] { pgs.suspend(); }, Raises<ArgumentError>("dp on rank 1 (dp 1) has failed"));
    EXPECT_FALSE(pgs.is_suspended());
  });
}

TEST(Suspend, AnAbortReleasesIt) {
  const SharedCounter released;
  on_processes(2, [&](int rank) {
    const Collection pgs = build("runtime: {device: cpu}");
    if (rank == 1) return released.wait_for(1);
    const std::jthread aborter([&] {
      for (; released.value() == 0; std::this_thread::sleep_for(100ms)) pgs.abort();
    });
    EXPECT_THROW(pgs.suspend(), AbortedError);
    released.add();
  });
}

TEST(Suspend, OneMeshNeedsOnlyItsOwnRanks) {
  run_ranks("meshes: {train: {size: 2}, serve: {size: 2, offset: 2}}", [](const Collection& pgs) {
    const Collection train = pgs.mesh("train");
    if (!train.has("world")) {
      EXPECT_THAT([&] { train.suspend(); }, Raises<ArgumentError>("is not in the mesh train"));
      return;
    }
    train.suspend();
    EXPECT_TRUE(train.is_suspended());
    EXPECT_FALSE(pgs.is_suspended());
    EXPECT_THROW(pgs.suspend(), ArgumentError);
    train.resume();
    EXPECT_FALSE(train.is_suspended());
  });
}

}  // namespace
}  // namespace rankmesh::test
