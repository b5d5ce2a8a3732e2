// The examples of docs/resharding.md.

#include <latch>

#include "rankmesh/control/network.h"
#include "rankmesh/groups/join_jobs.h"
#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, Resharding) {
  with_thread_ranks("world_size: 2", [](const ProcessGroupCollection& pgs) {
    const Group group = pgs.world();
    const at::Tensor rows = at::full({2048, 1024}, group.rank(), at::kFloat);
    if (group.rank() == 0)
      return group.plan_reshard({{"w", Shard(rows, {4096, 1024}, {0, 0})}}, {}).run();
    const at::Tensor whole = at::full({4096, 1024}, -1.0);
#include "rankmesh/tests/manual/resharding_1.h"
    EXPECT_TRUE(same(whole, at::cat({at::zeros_like(rows), rows})));
  });
}

TEST_F(Manual, FusedTarget) {
  with_thread_ranks("world_size: 2", [](const ProcessGroupCollection& pgs) {
    const std::int64_t ffn = 4;
    const std::int64_t hidden = 3;
    const int tp_rank = pgs.rank().value();
    const at::Tensor gate = at::arange(12.0).view({ffn, hidden});
    const at::Tensor up = -gate;
    const at::Tensor fused = at::zeros({ffn, hidden});
#include "rankmesh/tests/manual/resharding_2.h"
    pgs.world().plan_reshard({{"gate_proj.weight", gate}, {"up_proj.weight", up}}, targets).run();
    EXPECT_TRUE(same(fused, at::cat({gate.chunk(2)[tp_rank], up.chunk(2)[tp_rank]})));
  });
}

TEST_F(Manual, CheckReplicas) {
  with_thread_ranks("world_size: 3", [](const ProcessGroupCollection& pgs) {
    const at::Tensor weight = at::ones({2, 2});
    const at::Tensor bias = at::ones({2});
    const auto check = [&] {
#include "rankmesh/tests/manual/resharding_3.h"
    };
    check();
    if (pgs.rank() == GlobalRank(2)) bias.add_(1);
    EXPECT_THAT(check, testing::ThrowsMessage<MismatchError>(testing::HasSubstr("\"bias\"")));
  });
}

// Processes 0 and 1 are the trainer, and each has one row. Processes 2 and 3 are the server.
TEST_F(Manual, TwoTrainerRanksUpdateAServer) {
  const std::string address = "127.0.0.1:" + std::to_string(detail::listen_on("127.0.0.1").port());
  on_processes(4, [&](int process) {
    const JoinOptions options{.rank = process % 2, .size = 2, .device = at::kCPU, .timeout = 30s};
    if (process < 2) {
      const at::Tensor row = at::zeros({1, 1});
      const Shards weights = {{"w", Shard(row, {2, 1}, {process, 0})}};
      const int steps = 3;
      const auto train_step = [&] { row.add_(1 + process); };
#include "rankmesh/tests/manual/resharding_4.h"
    } else {
      const at::Tensor whole = at::zeros({2, 1});
      const Shards weights = {{"w", whole}};
#include "rankmesh/tests/manual/resharding_5.h"
      EXPECT_EQ(whole[0].item<float>(), 3);
      EXPECT_EQ(whole[1].item<float>(), 6);
    }
  });
}

}  // namespace
}  // namespace rankmesh::test
