#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

#include "rankmesh/testing/fake_rank.h"
#include "rankmesh/testing/run_ranks.h"

namespace {

using rankmesh::Fault;
using rankmesh::ProcessGroupCollection;

TEST(ReleasedRanks, TakeEveryOption) {
  const auto body = [](ProcessGroupCollection& pgs) {
    EXPECT_EQ(pgs.node().size(), 1);
    pgs.dp().all_reduce(at::ones({1}));
    try {
      pgs.dp().all_reduce(at::ones({1}));
      ADD_FAILURE();
    } catch (const rankmesh::PeerError& error) {
      EXPECT_EQ(error.verdict().cause, rankmesh::Verdict::Cause::kDeadOrFrozen);
    }
  };
  const rankmesh::RunOptions options{.world_size = 2,
                                     .seed = 7,
                                     .hosts = {"a", "b"},
                                     .faults = {{Fault::Kind::kDie, 1, "dp", "all_reduce", 2}}};
  rankmesh::run_ranks("mesh: {tp: 1}", body, options);
}

TEST(ReleasedRanks, ThrowTheirErrors) {
  const auto throws = [](ProcessGroupCollection& /*pgs*/) { throw std::runtime_error("no"); };
  const auto deadlocks = [](ProcessGroupCollection& pgs) {
    pgs.tp().recv(at::ones({1}), pgs.tp().next());
  };
  EXPECT_THROW(rankmesh::run_ranks("mesh: {tp: 2}", throws), rankmesh::RankError);
  EXPECT_THROW(rankmesh::run_ranks("mesh: {tp: 2}", deadlocks), rankmesh::DeadlockError);
}

TEST(ReleasedRanks, AFakeOneRecordsItsCalls) {
  rankmesh::FakeRank fake(rankmesh::parse_spec("{world_size: 16384, mesh: {pp: 8}}"), 4097);
  const at::Tensor received = at::zeros({2});
  fake.will_receive("pp", at::ones({2}));
  fake.groups().pp().recv(received, 0);
  EXPECT_EQ(received.sum().item<float>(), 2);
  EXPECT_EQ(fake.calls().at(0).operation, "recv");
  EXPECT_EQ(fake.bytes("pp", "recv"), 8);
}

}  // namespace
