#include <csignal>
#include <thread>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using Cause = Verdict::Cause;

constexpr Duration kStuckFor = 1s;

/// Four ranks with tp [0, 1] [2, 3] and dp [0, 2] [1, 3], both connected.
ProcessGroupCollection connected_square() {
  const ProcessGroupCollection pgs = build("{mesh: {tp: 2}, runtime: {device: cpu, timeout: 20s}}");
  pgs.tp().barrier();
  pgs.dp().barrier();
  pgs.world().barrier();
  pgs.set_timeout(kStuckFor);
  return pgs;
}

void expect_verdict(const std::function<void()>& call, Cause cause,
                    const std::vector<int>& culprits, const std::string& phrase) {
  const auto start = std::chrono::steady_clock::now();
  try {
    call();
    ADD_FAILURE() << "the call returned";
  } catch (const CommunicationError& error) {
    EXPECT_LT(std::chrono::steady_clock::now() - start, kStuckFor + 5s);
    EXPECT_EQ(error.verdict().cause, cause) << error.what();
    EXPECT_THAT(error.verdict().culprits, testing::ElementsAreArray(std::vector<GlobalRank>(
                                              culprits.begin(), culprits.end())))
        << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr(phrase));
  }
}

TEST(Verdict, FollowsTheWaitsAcrossGroupsToAFrozenRank) {
  const auto body = [](int rank) {
    const ProcessGroupCollection pgs = connected_square();
    const at::Tensor x = at::ones({3});
    if (rank == 3) std::raise(SIGSTOP);
    if (rank == 1)
      expect_verdict([&] { pgs.dp().all_gather(x, {.timeout = kStuckFor + 1s}); },
                     Cause::kDeadOrFrozen, {3}, "does not answer");
    if (rank != 0) return;
    expect_verdict([&] { pgs.tp().all_reduce(x); }, Cause::kDeadOrFrozen, {3},
                   "rank 1 (tp 1, dp 0) never entered tp all_reduce #2: it waits in dp all_gather "
                   "#2 for rank 3 (tp 1, dp 1), which does not answer");
  };
  on_processes(4, body, 3);
}

TEST(Verdict, NamesADeadRank) {
  const auto body = [](int rank) {
    const ProcessGroupCollection pgs = connected_square();
    if (rank == 2) std::raise(SIGKILL);
    expect_verdict([&] { pgs.world().all_reduce(at::ones({3})); }, Cause::kDeadOrFrozen, {2},
                   "is dead");
  };
  on_processes(4, body, 2);
}

TEST(Verdict, TellsALateRankFromOneThatLeft) {
  const SharedCounter judged;
  on_processes(4, [&](int rank) {
    const ProcessGroupCollection pgs = connected_square();
    if (rank == 1) return judged.wait_for(2);
    if (rank == 3) return;
    if (rank == 0) {
      expect_verdict([&] { pgs.tp().recv(at::ones({1}), 1); }, Cause::kLate, {1}, "alive but late");
    } else {
      expect_verdict([&] { pgs.tp().barrier(); }, Cause::kLeftEarly, {3},
                     "its last call was world barrier #1");
    }
    judged.add();
  });
}

TEST(Verdict, ShowsADifferentOperation) {
  on_processes(4, [](int rank) {
    const ProcessGroupCollection pgs = connected_square();
    expect_verdict(
        [&] {
          if (rank == 2) {
            pgs.world().barrier();
          } else {
            pgs.world().all_reduce(at::ones({3}));
          }
        },
        Cause::kDifferentOperation, {2},
        "rank 2 (tp 0, dp 1) calls barrier(), while ranks [0, 1, 3] call all_reduce(float32[3], "
        "sum)");
  });
}

TEST(Verdict, ShowsACycle) {
  on_processes(4, [](int rank) {
    const ProcessGroupCollection pgs = connected_square();
    const Group first = rank == 0 || rank == 3 ? pgs.tp() : pgs.dp();
    expect_verdict([&] { first.barrier(); }, Cause::kCycle, {0, 1, 2, 3}, "That is a deadlock");
  });
}

TEST(Verdict, NeedsNeitherRankZeroNorItsStore) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const SharedCounter ready;
    const auto body = [&](int rank) {
      const ProcessGroupCollection pgs = connected_square();
      ready.add();
      ready.wait_for(4);
      if (rank == 0) std::raise(signal);
      expect_verdict([&] { pgs.world().barrier(); }, Cause::kDeadOrFrozen, {0},
                     signal == SIGKILL ? "is dead" : "does not answer");
    };
    on_processes(4, body, 0);
  }
}

TEST(CheckedMode, TheEnvironmentSwitchesItOn) {
  on_processes(2, [](int rank) {
    setenv("RANKMESH_CHECKS", "mismatch,nam", 1);
    EXPECT_THAT([] { build("runtime: {device: cpu}"); }, Raises<SetupError>("did you mean 'nan'"));
    setenv("RANKMESH_CHECKS", "mismatch", 1);
    const ProcessGroupCollection pgs = build("runtime: {device: cpu}");
    EXPECT_THAT([&] { pgs.dp().all_reduce(at::ones({409'600 - (2 * rank)})); },
                Raises<MismatchError>("409600", "409598"));
  });
}

}  // namespace
}  // namespace rankmesh::test
