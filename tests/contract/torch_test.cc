#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

Tensors blank_list(const Group& group, const Shape& shape) {
  Shape stacked = shape;
  stacked.insert(stacked.begin(), group.size());
  return at::zeros(stacked, group.device()).unbind();
}

TEST(Torch, CollectivesGiveTheGroupsResultsOnStridedTensors) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto torch = group.torch();
    EXPECT_EQ(torch, group.torch());
    EXPECT_EQ(torch->getRank(), group.rank());
    const int size = group.size();
    const Tensors all = values_of_all(size, {size, 2});
    const at::Tensor total = total_of(group, {size, 2});
    const auto fresh = [&] {
      return Tensors{LaidOut(all[group.rank()], 1 + group.rank(), group.device()).view};
    };

    Tensors tensors = fresh();
    const auto future = torch->allreduce(tensors)->getFuture();
    future->wait();
    EXPECT_TRUE(same(future->value().toTensorVector()[0], total));
    torch->broadcast(tensors = fresh(), {.rootRank = size - 1})->wait();
    EXPECT_TRUE(same(tensors[0], all[size - 1]));
    torch->reduce(tensors = fresh(), {.reduceOp = c10d::ReduceOp::MAX})->wait();
    EXPECT_TRUE(same(tensors[0], group.rank() == 0 ? at::stack(all).amax(0) : all[group.rank()]));
    torch->allreduce_coalesced(tensors = {fresh()[0], fresh()[0]})->wait();
    EXPECT_TRUE(same(tensors, {total, total}));

    std::vector<Tensors> lists = {blank_list(group, {size, 2})};
    std::vector<Tensors> none;
    torch->allgather(lists, tensors = fresh())->wait();
    EXPECT_TRUE(same(lists[0], all));
    Tensors outputs = {at::zeros({size, 2}, group.device())};
    torch->scatter(outputs, group.rank() == 0 ? lists : none)->wait();
    EXPECT_TRUE(same(outputs[0], all[group.rank()]));
    lists = {blank_list(group, {size, 2})};
    torch->gather(group.rank() == 0 ? lists : none, tensors)->wait();
    EXPECT_TRUE(group.rank() != 0 || same(lists[0], all));

    at::Tensor stacked = LaidOut(at::zeros({size, size, 2}), 1, group.device()).view;
    torch->_allgather_base(stacked, tensors[0])->wait();
    EXPECT_TRUE(same(stacked, at::stack(all)));
    at::Tensor row = at::zeros({2}, group.device());
    torch->_reduce_scatter_base(row, tensors[0])->wait();
    EXPECT_TRUE(same(row, total[group.rank()]));
    torch->reduce_scatter(outputs = {row.zero_()}, lists = {tensors[0].unbind()})->wait();
    EXPECT_TRUE(same(row, total[group.rank()]));

    at::Tensor rows = at::zeros({size, 2}, group.device());
    std::vector<std::int64_t> equal;
    torch->alltoall_base(rows, tensors[0], equal, equal)->wait();
    EXPECT_TRUE(same(rows, at::stack(all).select(1, group.rank())));
    torch->alltoall(outputs = blank_list(group, {2}), tensors = tensors[0].unbind())->wait();
    EXPECT_TRUE(same(at::stack(outputs), rows));
    torch->barrier()->wait();
  });
}

TEST(Torch, PremulSumScalesEachMembersValuesAndLeavesItsInput) {
  for_each_group([](const Group& group, std::mt19937&) {
    c10d::ReduceOp op;
    op.op_ = c10d::ReduceOp::PREMUL_SUM;
    op.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(group.rank() + 1.0);
    const Shape shape = {group.size(), 2};
    at::Tensor expected = at::zeros(shape);
    for (int member = 0; member < group.size(); ++member)
      expected += values_of(member, shape) * (member + 1);

    Tensors whole = {mine(group, shape)};
    at::Tensor row = at::zeros({2}, group.device());
    group.torch()->_reduce_scatter_base(row, whole[0], {.reduceOp = op})->wait();
    EXPECT_TRUE(same(row, expected[group.rank()]));
    group.torch()->allreduce(whole, {.reduceOp = op})->wait();
    EXPECT_TRUE(same(whole[0], expected));
  });
}

TEST(Torch, ARefusalWhileCoalescingIsThrownAtTheEndAndNothingIsSent) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto torch = group.torch();
    Tensors tensors = {mine(group, {3})};
    torch->startCoalescing(group.device().type());
    torch->allreduce(tensors);
    torch->broadcast(tensors, {.rootRank = group.size()});
    EXPECT_THAT([&] { torch->endCoalescing(group.device().type()); },
                Raises<ArgumentError>("out of range"));
    const auto work = torch->allreduce(tensors);
    work->wait();
    EXPECT_TRUE(same(tensors[0], total_of(group, {3})));
    const auto result = work->getFutureResult();
    result->wait();
    EXPECT_EQ(result->value().toInt(), int(c10d::WorkResult::SUCCESS));
  });
}

TEST(Torch, EachSplitIsAGroupOfItsOwn) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    for (int round = 0; round < 2; ++round) {
      const auto part = pgs.world().torch()->splitGroup({1, 3, 4}, {}, {}, "odd", {});
      ASSERT_EQ(part != nullptr, pgs.rank().value() % 2 == 1 || pgs.rank().value() == 4);
      if (!part) continue;
      Tensors tensors = {at::full({2, 2}, pgs.rank().value(), pgs.device()).select(1, 0)};
      part->allreduce(tensors)->wait();
      EXPECT_TRUE(same(tensors[0], at::full({2}, 8)));
      part->shutdown();
      EXPECT_THAT([&] { part->allreduce(tensors); }, Raises<AbortedError>("closed"));
    }
  });
}

TEST(Torch, CoalescedTransfersAreOneExchange) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto torch = group.torch();
    Tensors outgoing = {mine(group, {2'000'000})};
    Tensors incoming = {at::empty_like(outgoing[0])};
    torch->startCoalescing(group.device().type());
    torch->send(outgoing, group.next(), 7);
    torch->recv(incoming, group.prev(), 7);
    torch->endCoalescing(group.device().type())->wait();
    EXPECT_TRUE(same(incoming[0], values_of(group.prev(), {2'000'000})));
  });
}

}  // namespace
}  // namespace rankmesh::test
