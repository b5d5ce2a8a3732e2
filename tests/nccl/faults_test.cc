#include <csignal>
#include <thread>

#include "rankmesh/tests/nccl/gpu.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using NcclFaults = OnGpu;

constexpr const char* kPair = "{mesh: {tp: 2}, runtime: {device: cuda, timeout: 30s}}";

/// A pair whose NCCL connections are all made, and whose rank 1 then freezes.
void with_frozen_peer(
    const std::function<void(const ProcessGroupCollection&, const at::Tensor&)>& body) {
  const SharedCounter warm;
  on_processes(
      2,
      [&](int rank) {
        const ProcessGroupCollection pgs = build(kPair);
        const at::Tensor tensor = at::ones({1000}, pgs.device());
        pgs.tp().all_reduce(tensor);
        pgs.tp().barrier();
        warm.add();
        if (rank == 1) std::raise(SIGSTOP);
        warm.wait_for(2);
        pgs.tp().set_timeout(2s);
        body(pgs, tensor);
      },
      1);
}

TEST_F(NcclFaults, AMemberThatNeverComesIsNamed) {
  const SharedCounter done;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build(kPair);
    if (rank == 1) return done.wait_for(1);
    EXPECT_THAT([&] { pgs.tp().all_reduce(at::ones({1}, pgs.device()), {.timeout = 2s}); },
                Raises<TimeoutError>("tp all_reduce", "rank 1 (tp 1)"));
    done.add();
  });
}

TEST_F(NcclFaults, AHostThatWaitsIsThrownTheTimeout) {
  with_frozen_peer([](const ProcessGroupCollection& pgs, const at::Tensor& tensor) {
    const Pending<void> pending = pgs.tp().all_reduce_async(tensor);
    EXPECT_FALSE(pending.ready());
    EXPECT_THAT([&] { pending.synchronize(); }, Raises<TimeoutError>("tp all_reduce", "timed out"));
    EXPECT_THAT([&] { pgs.tp().all_reduce(tensor); }, Raises<AbortedError>("timed out"));
    EXPECT_EQ(at::ones({3}, pgs.device()).sum().item<float>(), 3);
  });
}

TEST_F(NcclFaults, ATimeoutThatNobodyWaitsForIsThrownByTheNextCall) {
  with_frozen_peer([](const ProcessGroupCollection& pgs, const at::Tensor& tensor) {
    const Pending<void> pending = pgs.tp().all_reduce_async(tensor);
    while (!pending.ready()) std::this_thread::sleep_for(10ms);
    EXPECT_THAT([&] { pgs.tp().barrier(); }, Raises<TimeoutError>("tp all_reduce", "timed out"));
  });
}

TEST_F(NcclFaults, ALaunchThatBlocksOnAFrozenPeerTimesOut) {
  with_frozen_peer([](const ProcessGroupCollection& pgs, const at::Tensor& tensor) {
    // NCCL connects the pairs of an all-to-all inside its first launch.
    EXPECT_THAT([&] { pgs.tp().all_to_all_async(tensor).synchronize(); },
                Raises<TimeoutError>("tp all_to_all"));
  });
}

TEST_F(NcclFaults, AbortReleasesABlockedHost) {
  with_frozen_peer([](const ProcessGroupCollection& pgs, const at::Tensor& tensor) {
    const Pending<void> pending = pgs.tp().all_reduce_async(tensor, {.timeout = 10min});
    const std::jthread other([&] {
      std::this_thread::sleep_for(200ms);
      pgs.abort();
    });
    EXPECT_THAT([&] { pending.synchronize(); }, Raises<AbortedError>("aborted"));
  });
}

TEST_F(NcclFaults, ClosingWithWorkStuckOnTheGpuIsBounded) {
  with_frozen_peer([](const ProcessGroupCollection& pgs, const at::Tensor& tensor) {
    pgs.tp().all_reduce_async(tensor);
    EXPECT_THAT([&] { pgs.close(); }, Raises<TimeoutError>("tp all_reduce", "timed out"));
    EXPECT_THAT([&] { pgs.tp().barrier(); }, Raises<AbortedError>("closed"));
  });
}

}  // namespace
}  // namespace rankmesh::test
