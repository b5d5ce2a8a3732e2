// The examples of docs/recovery.md.

#include <csignal>

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, ASpareReplacesARankThatDies) {
  std::ofstream("mesh.yaml") << "{world_size: 3, runtime: {device: cpu, spares: 1, timeout: 60s}}";
  constexpr int kVictim = 1;
  const auto body = [](int process) {
    std::vector<int> processes;
    const auto restore_state = [](const Group& dp) { dp.barrier(); };
    const auto train = [&](const ProcessGroupCollection& job) {
      if (process == kVictim) std::ignore = std::raise(SIGKILL);
      processes = job.dp().all_gather_object(process);
    };
#include "rankmesh/tests/manual/recovery_1.h"
    EXPECT_THAT(processes, testing::ElementsAre(0, 3, 2));
  };
  on_processes(4, body, kVictim);
}

TEST_F(Manual, Shrink) {
  with_thread_ranks("world_size: 3", [](const ProcessGroupCollection& pgs) {
    const GlobalRank before = pgs.rank();
    if (before == GlobalRank(1)) return pgs.close();
#include "rankmesh/tests/manual/recovery_2.h"
    EXPECT_EQ(smaller.rank(), GlobalRank(before.value() / 2));
    EXPECT_EQ(old_rank, before);
  });
}

}  // namespace
}  // namespace rankmesh::test
