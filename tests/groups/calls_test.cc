// Tests of remote calls that need real processes. The others are in tests/contract/.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kLongTimeout = "runtime: {device: cpu, timeout: 10m}";

TEST(RemoteCalls, TheBodyRunsInThePeersProcess) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(kLongTimeout);
    const auto peers_pid = pgs.dp().remote("pid", [] { return getpid(); });
    EXPECT_EQ(peers_pid(), pgs.dp().all_gather_object(getpid())[1 - rank]);
  });
}

TEST(RemoteCalls, AnIdleLinkOutlivesTheTimeoutAndItsThreadsNeverWake) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu, timeout: 1s}");
    const auto peers_rank = pgs.dp().remote("rank", [=] { return rank; });
    EXPECT_EQ(peers_rank(), 1 - rank);
    std::this_thread::sleep_for(4s);
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(3s);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
    EXPECT_EQ(peers_rank(), 1 - rank);
  });
}

class KilledPeer : public testing::TestWithParam<int> {};

// The timeout is far beyond the test's limit, so it is the death that fails the calls.
TEST_P(KilledPeer, FailsItsCallsAtOnceAndNoOthers) {
  const int delay_ms = GetParam();
  const auto body = [&](int rank) {
    const ProcessGroupCollection pgs = build(kLongTimeout);
    const Group world = pgs.world();
    world.serve("echo", [](const at::Tensor& tensor) { return tensor; });
    world.serve("die", [=] {
      std::this_thread::sleep_for(Duration(delay_ms));
      std::raise(SIGKILL);
    });
    if (rank != 0) return;
    const at::Tensor large = at::zeros({64 << 20});
    world.call(2, "echo", at::ones({1}));
    const auto start = std::chrono::steady_clock::now();
    const Pending<Value> dying = world.call_async(2, "die");
    EXPECT_THAT(
        [&] {
          while (true) world.call(2, "echo", large);
        },
        Raises<PeerError>("'echo' on rank 2"));
    EXPECT_THROW(dying.wait(), PeerError);
    EXPECT_LT(std::chrono::steady_clock::now() - start, Duration(delay_ms) + 2s);
    EXPECT_THAT([&] { world.call(2, "echo", large[0]); }, Raises<PeerError>("has ended"));
    EXPECT_TRUE(same(world.call<at::Tensor>(1, "echo", values_of(0, {3})), values_of(0, {3})));
  };
  on_processes(3, body, 2, 30s);
}

INSTANTIATE_TEST_SUITE_P(InTheMiddleOfALargeMessage, KilledPeer, testing::Values(30, 250));

TEST(RemoteCalls, ARankThatClosesFirstKeepsServing) {
  const SharedCounter closing;
  on_processes(3, [&](int rank) {
    const ProcessGroupCollection pgs = build(kLongTimeout);
    if (rank == 1) {
      pgs.dp().serve("square", [](int x) { return x * x; });
      closing.add();
      return pgs.close();
    }
    closing.wait_for(1);
    std::this_thread::sleep_for(500ms);
    EXPECT_EQ(pgs.dp().call<int>(1, "square", rank + 3), (rank + 3) * (rank + 3));
  });
}

TEST(RemoteCalls, ButOnlyUntilTheTimeout) {
  const SharedCounter closed;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu, timeout: 1s}");
    if (rank == 1) {
      pgs.dp().serve("f", [] {});
      pgs.close();
      return closed.add();
    }
    closed.wait_for(1);
    EXPECT_THAT([&] { pgs.dp().call(1, "f"); }, Raises<PeerError>("closed its collection"));
  });
}

TEST(RemoteCalls, AbortReleasesACaller) {
  const SharedCounter aborted;
  with_thread_ranks("world_size: 2", [&](ProcessGroupCollection& pgs) {
    if (pgs.dp().rank() == 1) return aborted.wait_for(1);
    const Pending<Value> waiting = pgs.dp().call_async(1, "never_served");
    pgs.dp().abort();
    aborted.add();
    EXPECT_THAT([&] { waiting.wait(); }, Raises<AbortedError>("aborted"));
  });
}

}  // namespace
}  // namespace rankmesh::test
