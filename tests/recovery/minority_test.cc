// When fewer than half of a job's processes may go on. Firewalls are in tests/integration.

#include <csignal>

#include <fmt/format.h>

#include "rankmesh/groups/end_watch.h"
#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

using Collection = ProcessGroupCollection;

std::set<int> numbers_below(int count) {
  const std::vector<int> all = Ranks::range(0, count).to_vector();
  return {all.begin(), all.end()};
}

/// A host for each process leaves only the lifelines to give proof.
Collection build_on(bool one_host, int process, const std::string& timeout) {
  return Builder(parse_spec(fmt::format("runtime: {{device: cpu, timeout: {}}}", timeout)))
      .host(one_host ? "host" : fmt::format("host{}", process))
      .build();
}

class Minority : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(OnOneHostAndOnMany, Minority, testing::Bool());

TEST_P(Minority, TheLastSurvivorOfKilledPeersGoesOn) {
  // On one host it is more than the lifelines cover.
  const int size = GetParam() ? 24 : 17;
  const SharedCounter built;
  const auto body = [&](int process) {
    const Collection pgs = build_on(GetParam(), process, "10m");
    built.add();
    built.wait_for(size);
    if (process < size - 1) raise(SIGKILL);
    EXPECT_EQ(pgs.shrink("dp").world_size(), 1);
  };
  on_processes(size, body, numbers_below(size - 1));
}

TEST_P(Minority, ARankThatWakesAfterTheOthersHaveFinishedWithoutItDoesNotGoOn) {
  const SharedCounter finished;
  on_processes(3, [&](int process) {
    const Collection pgs = build_on(GetParam(), process, "2s");
    const pid_t frozen = pgs.world().broadcast_object(getpid(), 2);
    pgs.world().barrier();
    if (process == 2) {
      raise(SIGSTOP);
      EXPECT_THAT([&] { std::ignore = pgs.shrink("dp"); },
                  Raises<RecoveryError>("voted without them before they ended"));
      return;
    }
    EXPECT_THROW(pgs.world().barrier(), CommunicationError);
    pgs.shrink("dp").close();
    finished.add();
    finished.wait_for(2);
    if (process == 0) kill(frozen, SIGCONT);
  });
}

TEST_P(Minority, ItGoesOnAgainAndAgainAsItsPeersDie) {
  const auto body = [&](int process) {
    Collection pgs = build_on(GetParam(), process, "10m");
    for (const int killed : {3, 4}) {
      pgs.world().barrier();
      if (process < killed) raise(SIGKILL);
      pgs = pgs.shrink("dp");
      EXPECT_EQ(pgs.world_size(), 5 - killed);
    }
  };
  on_processes(5, body, numbers_below(4));
}

TEST(Lifelines, NoneStandsBetweenTheProcessesOfOneHost) {
  const auto descriptors_among = [](int size) {
    const SharedCounter count;
    on_processes(size, [&](int process) {
      const int before = Resources::now().descriptors;
      const Collection pgs = build_on(/*one_host=*/true, process, "10m");
      if (process != 1) return;
      for (int open = Resources::now().descriptors; open > before; --open) count.add();
    });
    return count.value();
  };
  EXPECT_LT(descriptors_among(12), descriptors_among(2) + 11);
}

TEST(InProcessMinority, GoesOnAfterDeathsButNotBesideAStalledRank) {
  for (const Fault::Kind second : {Fault::Kind::kDie, Fault::Kind::kStall}) {
    const auto body = [&](const Collection& pgs) {
      try {
        pgs.world().barrier();
        ADD_FAILURE() << "nobody was lost";
      } catch (const CommunicationError&) {
        EXPECT_TRUE(pgs.has_failed());
      }
      if (second == Fault::Kind::kDie) {
        EXPECT_EQ(pgs.shrink("dp").world_size(), 1);
      } else {
        EXPECT_THROW(std::ignore = pgs.shrink("dp"), RecoveryError);
      }
    };
    run_ranks("world_size: 3", body, {.faults = {{Fault::Kind::kDie, 0}, {second, 1}}});
  }
}

TEST(Lifelines, AreFewAndMutualAndANinthOfTheJobWatchesAllOfIt) {
  for (const int size : {1, 2, 3, 16, 17, 18, 35, 100, 300}) {
    const std::set<int> acceptors = numbers_below(size);
    std::set<int> covered;
    for (const int process : acceptors) {
      const std::set<int> watched = detail::watched_by(process, acceptors);
      ASSERT_EQ(std::ssize(watched), size <= 17 ? size - 1 : 8) << size;
      for (const int other : watched)
        ASSERT_TRUE(detail::watched_by(other, acceptors).contains(process));
      if (process > 0 && (size <= 17 || process * 9 >= size)) continue;
      covered.insert(process);
      covered.insert(watched.begin(), watched.end());
    }
    EXPECT_EQ(covered, acceptors);
  }
}

}  // namespace
}  // namespace rankmesh::test
