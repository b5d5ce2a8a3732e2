#include <thread>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/tests/nccl/gpu.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using NcclLifecycle = OnGpu;

TEST_F(NcclLifecycle, ASendNeedsOnlyItsTwoEndsAndOutlivesItsSender) {
  on_processes(4, [](int rank) {
    const ProcessGroupCollection pgs = build("{mesh: {pp: 4}, runtime: {timeout: 30s}}");
    ASSERT_TRUE(pgs.device().is_cuda());
    if (rank < 2) pgs.pp().connect(1 - rank);
    const at::Tensor tensor = values_of(rank, {100}).to(pgs.device());
    if (rank == 1) pgs.pp().send(tensor, 0);
    if (rank == 0) {
      std::this_thread::sleep_for(1s);
      pgs.pp().recv(tensor, 1);
      EXPECT_TRUE(same(tensor, values_of(1, {100})));
    }
    EXPECT_FALSE(pgs.pp().is_initialized());
  });
}

TEST_F(NcclLifecycle, ClosingGivesBackThreadsAndDescriptors) {
  on_processes(2, [](int /*rank*/) {
    const auto cycle = [] {
      const ProcessGroupCollection pgs =
          build("{mesh: {tp: 2}, runtime: {device: cuda, timeout: 30s}}");
      const at::Tensor tensor = at::ones({4}, pgs.device());
      pgs.tp().all_reduce(tensor);
      EXPECT_TRUE(same(pgs.tp().ring_shift(tensor), at::full({4}, 2.0F)));
    };
    // CUDA and NCCL keep some of both for the life of the process.
    cycle();
    const Resources before = Resources::now();
    for (int round = 0; round < 4; ++round) cycle();
    const Resources after = Resources::now();
    EXPECT_LE(after.threads, before.threads);
    EXPECT_LE(after.descriptors, before.descriptors);
  });
}

TEST_F(NcclLifecycle, AHandleThatAFrameworkKeepsOutlastsGenerations) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cuda, timeout: 30s}");
    const auto kept = pgs.dp().torch();
    const auto kept_backend = kept->getBackend(at::kCUDA);
    int threads = 0;
    for (int generation = 0; generation < 4; ++generation) {
      EXPECT_FALSE(pgs.dp().is_initialized());
      Tensors tensors = {at::full({4}, rank + 1.0F, pgs.device())};
      kept->allreduce(tensors)->wait();
      kept_backend->allreduce(tensors)->wait();
      const at::Tensor shifted = pgs.dp().ring_shift(tensors[0]);
      EXPECT_TRUE(same(shifted, at::full({4}, 6.0F)));
      pgs.regroup();
      if (generation == 0) threads = Resources::now().threads;
      EXPECT_LE(Resources::now().threads, threads);
    }
  });
}

}  // namespace
}  // namespace rankmesh::test
