#include <ATen/ATen.h>

#include "rankmesh/testing/fake_rank.h"
#include "rankmesh/testing/matchers.h"
#include "rankmesh/testing/mock_group.h"
#include "rankmesh/tests/support/matchers.h"

namespace rankmesh::test {
namespace {

using testing::_;
using testing::Return;

FakeRank rank_of_a_huge_job() {
  return {parse_spec("{world_size: 16384, mesh: {tp: 8, pp: 16}}"), 5000};
}

TEST(FakeRank, ResultsHaveTheRightShapesAndEveryCallIsRecorded) {
  FakeRank fake = rank_of_a_huge_job();
  const Group tp = fake.groups().tp();
  const at::Tensor x = at::ones({16, 3});
  EXPECT_THAT(tp.all_gather(x, {.dim = 1}), HasShape({16, 24}));
  EXPECT_THAT(tp.reduce_scatter_async(x).wait(), HasShape({2, 3}));
  EXPECT_THAT(tp.all_to_all(x), HasShape({16, 3}));
  EXPECT_EQ(fake.groups().dp().cpu().all_gather_v(x[0]).size(), 128);
  EXPECT_THAT(fake.groups().pp().ring_shift(x), HasShape({16, 3}));
  EXPECT_EQ(fake.calls(), (std::vector<RecordedCall>{{"tp", "all_gather", 192},
                                                     {"tp", "reduce_scatter", 192},
                                                     {"tp", "all_to_all", 192},
                                                     {"dp.cpu", "all_gather_v", 12},
                                                     {"pp", "send", 192},
                                                     {"pp", "recv", 192}}));
  EXPECT_EQ(fake.bytes("tp"), 3 * 192);
  EXPECT_EQ(fake.groups().world().all_gather_object(1).size(), 16384);
  EXPECT_THROW(tp.reduce_scatter(at::ones({3})), ArgumentError);
}

TEST(FakeRank, WhatOnlyAPeerKnowsMustBeGiven) {
  FakeRank fake = rank_of_a_huge_job();
  const Group pp = fake.groups().pp();
  EXPECT_THAT([&] { pp.recv_dict(pp.prev()); }, Raises<ArgumentError>("will_receive"));
  fake.will_receive("pp", TensorDict{{"hidden", at::ones({2, 5})}});
  EXPECT_THAT(pp.recv_dict(pp.prev()).at("hidden"), TensorEq(at::ones({2, 5})));
  EXPECT_EQ(fake.bytes("pp", "recv_dict"), 40);
}

TEST(MockGroup, FitsInAnyFieldAndTakesExpectations) {
  MockGroup inner(1, 2);
  MockGroup outer(3, 4);
  ProcessGroupCollection pgs;
  pgs.set("tp", outer);
  pgs.set("hcp", {inner, outer});
  EXPECT_EQ(std::pair(pgs.tp().rank(), pgs.hcp()[0].size()), std::pair(3, 2));
  EXPECT_FALSE(pgs.has("cp"));

  const testing::InSequence in_order;
  EXPECT_CALL(outer, all_reduce(HasShape({2}), ReduceOp("max")))
      .WillOnce([](const at::Tensor& tensor, ReduceOp) { tensor.fill_(7); });
  EXPECT_CALL(inner, all_gather(_, 0));
  EXPECT_CALL(inner, broadcast_object(_, 0)).WillOnce(Return(Value(9)));
  EXPECT_CALL(outer, call(2, "score", testing::SizeIs(1))).WillOnce(Return(Value(0.5)));
  EXPECT_CALL(outer, send(_, 0));
  EXPECT_CALL(outer, recv(_, 2));
  const at::Tensor x = at::zeros({2});
  pgs.tp().all_reduce_async(x, {.op = "max"}).wait();
  EXPECT_THAT(pgs.hcp()[0].all_gather(x), TensorEq(at::full({4}, 7.0)));
  EXPECT_EQ(pgs.hcp()[0].cpu().broadcast_object(1, 0), 9);
  EXPECT_EQ(pgs.tp().call<double>(2, "score", x), 0.5);
  pgs.tp().ring_shift(x);
}

TEST(StandIns, RefuseToPlanAReshardWithPeers) {
  const MockGroup mock(0, 2);
  EXPECT_THAT([&] { std::ignore = Group(mock).plan_reshard({}, {}); },
              Raises<ArgumentError>("use run_ranks"));
}

TEST(Matchers, TellTensorsApart) {
  const at::Tensor x = at::arange(4, at::kFloat);
  EXPECT_THAT(x + 0.01, TensorNear(x, 0.02));
  for (const at::Tensor& other : {x + 0.01, x.view({2, 2}), x.to(at::kDouble), x * NAN})
    EXPECT_THAT(other, testing::Not(TensorEq(x)));
}

}  // namespace
}  // namespace rankmesh::test
