// The examples of docs/status.md.

#include <cstdlib>

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, StatusReport) {
  on_processes(2, [](int rank) {
    const auto pgs = build("world_size: 2");
    pgs.world().barrier();
    if (rank == 0) {
      const std::string address = std::string("127.0.0.1:") + std::getenv("MASTER_PORT");
#include "rankmesh/tests/manual/status_1.h"
      EXPECT_EQ(report.ranks.size(), 2);
      EXPECT_THAT(text, testing::HasSubstr("rank"));
    }
    pgs.world().barrier();
  });
}

TEST_F(Manual, StatusFigures) {
  with_thread_ranks("mesh: {tp: 2}", [](const ProcessGroupCollection& pgs) {
    pgs.tp().all_reduce(at::ones({3}));
#include "rankmesh/tests/manual/status_2.h"
    EXPECT_EQ(calls, 1);
    EXPECT_EQ(size, 12);
  });
}

}  // namespace
}  // namespace rankmesh::test
