// The tests that need CUDA's own headers.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>

#include "rankmesh/comm/backends/nccl/torch_backend.h"
#include "rankmesh/tests/nccl/gpu.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using Cuda = OnGpu;

constexpr const char* kTwoRanks = "{mesh: {tp: 2}, runtime: {device: cuda, timeout: 20s}}";

/// Holds up the current stream until it is opened.
class Gate {
 public:
  Gate() {
    const auto hold = [](void* open) { static_cast<std::atomic<bool>*>(open)->wait(false); };
    C10_CUDA_CHECK(cudaLaunchHostFunc(c10::cuda::getCurrentCUDAStream(), hold, &open_));
  }
  void open() {
    open_ = true;
    open_.notify_all();
  }

 private:
  std::atomic<bool> open_ = false;
};

TEST_F(Cuda, OptionsAndTimeoutsReachTheBackend) {
  on_processes(2, [](int /*rank*/) {
    const ProcessGroupCollection pgs = build(R"(
      mesh: {tp: 2}
      groups:
        tp: {timeout: 45s, nccl: {is_high_priority_stream: true, min_ctas: 2, max_ctas: 4, cga_cluster_size: 2, net_name: Socket}}
      runtime: {timeout: 50s})");
    const auto options_of = [](const Group& group) {
      using Nccl = detail::TorchNccl::Base;  // torch's own class
      return c10::dynamic_intrusive_pointer_cast<Nccl::Options>(
          dynamic_cast<Nccl&>(*group.backend()).getBackendOptions());
    };
    EXPECT_FALSE(pgs.tp().is_initialized());
    const at::Tensor tensor = at::ones({1}, pgs.device());
    pgs.tp().all_reduce(tensor, {.timeout = 40s});
    EXPECT_EQ(tensor.item<float>(), 2);
    EXPECT_TRUE(pgs.tp().is_initialized());

    const auto tp = options_of(pgs.tp());
    EXPECT_EQ(tp->timeout, 45s);
    EXPECT_TRUE(tp->is_high_priority_stream);
    EXPECT_EQ(tp->config.minCTAs, 2);
    EXPECT_EQ(tp->config.maxCTAs, 4);
    EXPECT_EQ(tp->config.cgaClusterSize, 2);
    EXPECT_STREQ(tp->config.netName, "Socket");
    EXPECT_EQ(options_of(pgs.world())->timeout, 50s);
    EXPECT_FALSE(options_of(pgs.world())->is_high_priority_stream);
    EXPECT_EQ(pgs.tp().backend_name(), "nccl");
    pgs.tp().cpu().connect();
    EXPECT_EQ(pgs.tp().cpu().backend_name(), "shm");
  });
}

TEST_F(Cuda, WorkFollowsTheCallersStreamAndNeverBlocksTheHost) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(kTwoRanks);
    const Group tp = pgs.tp();
    const c10::cuda::CUDAStream issuing = c10::cuda::getStreamFromPool();
    const c10::cuda::CUDAStream waiting = c10::cuda::getStreamFromPool();
    const at::Tensor values = values_of(rank, {64, 6}).to(pgs.device());
    const Tensors all = values_of_all(2, {64, 6});

    // The first round connects, loads kernels and fills the allocator's cache, all of which block.
    for (const bool gated : {false, true}) {
      const at::Tensor strided = at::zeros({6, 64}, pgs.device()).t();
      C10_CUDA_CHECK(cudaDeviceSynchronize());
      c10::cuda::CUDAStreamGuard guard(issuing);
      Gate gate;
      if (!gated) gate.open();
      strided.copy_(values);
      const auto gathered = tp.all_gather_async(strided, {.dim = 1});
      const auto listed = tp.all_gather_v_async(strided);
      const at::Tensor shifted = tp.ring_shift(strided);
      const auto reduced = tp.all_reduce_async(strided);

      guard.reset_stream(waiting);
      reduced.wait();
      const Tensors results = {strided.clone(), gathered.wait().clone(), listed.wait()[1].clone()};
      if (gated) {
        EXPECT_FALSE(reduced.ready());
        EXPECT_FALSE(waiting.query());
      }
      gate.open();
      EXPECT_TRUE(same(results, {all[0] + all[1], at::cat(all, 1), all[1]}));
      guard.reset_stream(issuing);
      EXPECT_TRUE(same(shifted, all[1 - rank]));
    }
  });
}

TEST_F(Cuda, AConnectedGroupCanBeCapturedInAGraph) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(kTwoRanks);
    pgs.tp().connect();
    const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
    const at::Tensor tensor = at::zeros({3, 4}, pgs.device()).t();
    at::cuda::CUDAGraph graph;
    graph.capture_begin();
    pgs.tp().all_reduce(tensor);
    graph.capture_end();
    for (const int round : {0, 2}) {
      tensor.copy_(values_of(round + rank, {4, 3}));
      graph.replay();
      EXPECT_TRUE(same(tensor, values_of(round, {4, 3}) + values_of(round + 1, {4, 3})));
    }
  });
}

}  // namespace
}  // namespace rankmesh::test
