// The parts of the ipc backend whose promises a whole job cannot show.

#include <numeric>

#include <c10/cuda/CUDAStream.h>

#include "rankmesh/comm/backends/ipc/flags.h"
#include "rankmesh/comm/backends/ipc/layout.h"
#include "rankmesh/tests/nccl/gpu.h"

namespace rankmesh::test {
namespace {

using detail::ipc::Flags;
using detail::ipc::Layout;

Layout layout_with(const std::vector<int>& members_on_each_gpu) {
  std::vector<std::string> names;
  for (int seat = 0; seat < std::ranges::max(members_on_each_gpu); ++seat) {
    for (int gpu = 0; const int members : members_on_each_gpu) {
      if (++gpu; seat < members) names.push_back(std::to_string(gpu));
    }
  }
  return Layout(names);
}

TEST(IpcLayout, AnyTwoMembersOnDifferentGpusShareABridgeThatAllItsMembersKnow) {
  for (const std::vector<int>& gpus :
       {std::vector{2, 2}, {2, 1}, {1, 3, 2}, {1, 1, 1, 4}, {3, 1, 2, 2, 1, 3, 3}}) {
    const Layout layout = layout_with(gpus);
    const int size = std::reduce(gpus.begin(), gpus.end());
    for (int member = 0; member < size; ++member) {
      for (const Layout::Bridge& bridge : layout.bridges_of(member)) {
        EXPECT_THAT(layout.members_of(bridge), testing::Contains(member));
        for (const int other : layout.members_of(bridge))
          EXPECT_TRUE(layout.bridges_of(other).contains(bridge));
      }
      for (int other = 0; other < size; ++other) {
        if (layout.gpu_of(other) == layout.gpu_of(member)) continue;
        const Layout::Bridge bridge = layout.bridge_between(member, other);
        EXPECT_EQ(bridge, layout.bridge_between(other, member));
        EXPECT_TRUE(layout.bridges_of(member).contains(bridge));
      }
    }
  }
}

TEST(IpcLayout, TheBridgesOfAMemberGrowWithTheLogarithmOfTheGpus) {
  EXPECT_EQ(layout_with({8}).bridges_of(3).size(), 0);
  EXPECT_EQ(layout_with(std::vector(64, 2)).bridges_of(3).size(), 7);
}

class IpcFlags : public OnGpu {};

TEST_F(IpcFlags, NobodyAcceptsWhatAMemberSignalsAfterItGaveUp) {
  on_processes(1, [](int /*rank*/) {
    constexpr Flags::Counter kRound = Flags::Counter::kRound;
    const detail::shm::Segment first(Flags::bytes_for(2));
    const detail::shm::Segment second(first.address(), Flags::bytes_for(2), 1,
                                      detail::Deadline(std::chrono::minutes(1)));
    Flags leaving(first, 0, 2);
    Flags staying(second, 1, 2);
    const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();

    leaving.promise(kRound, 1, 1);
    leaving.leave();
    EXPECT_THROW(leaving.promise(kRound, 1, 2), AbortedError);
    leaving.signal(kRound, 1, 1, stream);
    staying.await(kRound, 0, 1, stream);
    staying.await_gate(stream);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_FALSE(stream.query());
    EXPECT_EQ(staying.lost_peer(), 0);

    staying.leave();
    staying.release_waits();
    stream.synchronize();
  });
}

}  // namespace
}  // namespace rankmesh::test
