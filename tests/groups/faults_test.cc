#include <csignal>
#include <thread>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kImpatient = "runtime: {device: cpu, timeout: 2s}";
constexpr const char* kPatient = "runtime: {device: cpu, timeout: 10m}";

enum class Moment : std::uint8_t {
  kBeforeConnecting,
  kInACollective,
  kInATransfer,
  kBeforeClosing
};

class DeadOrFrozen : public testing::TestWithParam<std::tuple<int, int, Moment, CpuBackend>> {};

// on_processes checks that no survivor hangs.
TEST_P(DeadOrFrozen, SurvivorsGetAnErrorAndCanClose) {
  const int signal = std::get<0>(GetParam());
  const int victim = std::get<1>(GetParam());
  const Moment moment = std::get<2>(GetParam());
  const SharedCounter ready;
  const auto body = [&](int rank) {
    const ProcessGroupCollection pgs = build(kImpatient, std::get<3>(GetParam()));
    const Group world = pgs.world();
    const at::Tensor tensor = at::ones({100'000});
    if (moment != Moment::kBeforeConnecting) world.all_reduce(world.ring_shift(tensor));
    ready.add();
    ready.wait_for(3);
    if (rank == victim) std::raise(signal);
    if (moment == Moment::kBeforeClosing) return;
    const auto call = [&] {
      if (moment != Moment::kInATransfer) return world.all_reduce(tensor);
      if (rank == (victim + 1) % 3) {
        world.recv(tensor, victim);
      } else {
        world.send(tensor, victim);
      }
    };
    EXPECT_THAT(call, Raises<Error>("world ", " on rank " + std::to_string(rank)));
    EXPECT_THAT([&] { world.barrier(); }, Raises<AbortedError>("until the ranks have regrouped"));
  };
  on_processes(3, body, victim, 30s);
}

INSTANTIATE_TEST_SUITE_P(
    Faults, DeadOrFrozen,
    testing::Combine(testing::Values(SIGKILL, SIGSTOP), testing::Values(0, 2),
                     testing::Values(Moment::kBeforeConnecting, Moment::kInACollective,
                                     Moment::kInATransfer, Moment::kBeforeClosing),
                     testing::ValuesIn(kCpuBackends)));

TEST(Faults, AMemberThatNeverConnectsIsNamedAndOtherGroupsLive) {
  const SharedCounter given_up;
  on_processes(3, [&](int rank) {
    const ProcessGroupCollection pgs = build(kPatient);
    if (rank == 1) given_up.wait_for(2);
    // The latecomer is told too, and does not connect to members that have left.
    EXPECT_THAT(
        [&] { pgs.dp().barrier({.timeout = 1s}); },
        Raises<TimeoutError>("dp barrier",
                             "rank 1 (dp 1) did not come to connect within the timeout of 1s"));
    given_up.add();
    EXPECT_EQ(pgs.dp().cpu().broadcast_object(rank, 2), 2);
  });
}

class FaultsOfABackend : public testing::TestWithParam<CpuBackend> {};
INSTANTIATE_TEST_SUITE_P(OnEach, FaultsOfABackend, testing::ValuesIn(kCpuBackends));

TEST_P(FaultsOfABackend, ClosingAfterAFailureStillDeliversWhatOtherGroupsSent) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(kPatient, GetParam());
    pgs.dp().abort();
    const at::Tensor tensor = values_of(rank, {8'000'000});
    pgs.world().broadcast(tensor, 1);
    pgs.close();
    EXPECT_TRUE(same(tensor, values_of(1, {8'000'000})));
  });
}

TEST(Faults, ACallsOwnTimeoutHoldsWhileItIsQueued) {
  const SharedCounter done;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build(kPatient);
    if (rank == 1) return done.wait_for(1);
    const Pending<void> first = pgs.dp().barrier_async();
    EXPECT_THAT([&] { pgs.dp().barrier({.timeout = 200ms}); },
                Raises<TimeoutError>("behind an earlier call"));
    EXPECT_THROW(first.wait(), AbortedError);
    done.add();
  });
}

TEST_P(FaultsOfABackend, RaisingTheTimeoutReachesConnectedLinksAndCollectives) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(kImpatient, GetParam());
    const at::Tensor tensor = values_of(rank, {2});
    pgs.dp().all_gather(pgs.dp().ring_shift(tensor));
    pgs.dp().set_timeout(30s);
    if (rank == 1) std::this_thread::sleep_for(3s);
    const auto shifted = pgs.dp().ring_shift_async(tensor);
    EXPECT_TRUE(
        same(pgs.dp().all_to_all(tensor), at::stack(values_of_all(2, {2})).select(1, rank)));
    EXPECT_TRUE(same(shifted.wait(), values_of(1 - rank, {2})));
  });
}

TEST_P(FaultsOfABackend, AbortReleasesEveryBlockedCall) {
  const SharedCounter done;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build(kPatient, GetParam());
    pgs.dp().all_reduce(pgs.dp().ring_shift(at::ones({1})));
    if (rank == 1) return done.wait_for(1);
    const std::vector<Pending<void>> blocked = {pgs.dp().recv_async(at::ones({1}), 1),
                                                pgs.dp().send_async(at::ones({1}), 1),
                                                pgs.world().cpu().barrier_async()};
    const std::jthread other([&] {
      std::this_thread::sleep_for(200ms);
      pgs.abort();
    });
    EXPECT_THAT([&] { pgs.dp().reduce_scatter(at::ones({2})); },
                Raises<AbortedError>("it was aborted"));
    for (const Pending<void>& pending : blocked) EXPECT_THROW(pending.wait(), AbortedError);
    done.add();
  });
}

}  // namespace
}  // namespace rankmesh::test
