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

TEST(Torch, GathersSeveralTensorsInOneCall) {
  for_each_group([](const Group& group, std::mt19937&) {
    Tensors inputs = {mine(group, {2, 3}).t(), mine(group, {0}), mine(group, {4}, at::kLong)};
    std::vector<Tensors> outputs(group.size());
    for (Tensors& list : outputs) {
      for (const at::Tensor& input : inputs) list.push_back(at::zeros_like(input));
    }
    group.torch()->allgather_coalesced(outputs, inputs)->wait();
    for (int member = 0; member < group.size(); ++member) {
      EXPECT_TRUE(same(outputs[member], {values_of(member, {2, 3}).t(), values_of(member, {0}),
                                         values_of(member, {4}, at::kLong)}));
    }
  });
}

TEST(Torch, SumsSparseTensorsWhoseEntriesDiffer) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto sparse_of = [](int member) {
      const at::Tensor rows = at::arange(member * 2).remainder(3).unsqueeze(0);
      return at::sparse_coo_tensor(rows, values_of(member, {rows.numel(), 2}), {5, 2});
    };
    at::Tensor expected = at::zeros({5, 2});
    for (int member = 0; member < group.size(); ++member) expected += sparse_of(member).to_dense();
    Tensors tensors = {sparse_of(group.rank())};
    group.torch()->allreduce(tensors)->wait();
    EXPECT_TRUE(same(tensors[0].to_dense(), expected));
    EXPECT_THAT([&] { group.torch()->allreduce(tensors, {.reduceOp = c10d::ReduceOp::MAX}); },
                Raises<ArgumentError>("only be summed"));
  });
}

void use_other_shapes_and_raw_bytes(const Group& group, std::mt19937& /*random*/) {
  const auto torch = group.torch();
  const int size = group.size();
  const bool odd = group.rank() == size - 1;
  const auto as_bytes = [&](const at::Tensor& tensor) {
    return odd ? tensor.view({-1}).view(at::kByte) : tensor;
  };
  const Tensors all = values_of_all(size, {2, 3});
  at::Tensor x = mine(group, {2, 3});
  Tensors tensors = {odd ? x.view({6}) : x};
  torch->allreduce(tensors)->wait();
  EXPECT_TRUE(same(x, total_of(group, {2, 3})));
  torch->broadcast(tensors = {as_bytes(x = mine(group, {2, 3}))})->wait();
  EXPECT_TRUE(same(x, all[0]));

  const at::Tensor whole = at::zeros({2 * size, 3}, group.device());
  at::Tensor output = as_bytes(whole);
  at::Tensor input = as_bytes(mine(group, {2, 3}));
  torch->_allgather_base(output, input)->wait();
  EXPECT_TRUE(same(whole, at::cat(all)));
  // On a GPU, giving the sizes selects another call of NCCL, as it does in stock torch.
  Shape sizes(odd && group.device().is_cpu() ? size : 0, 24);
  input = as_bytes(mine(group, {2, 3}).repeat({size, 1}));
  torch->alltoall_base(output = output.zero_(), input, sizes, sizes)->wait();
  EXPECT_TRUE(same(whole, at::cat(all)));

  // One end may also be the Group itself.
  if (size > 1 && group.rank() == 0) group.send(mine(group, {2, 3}), size - 1);
  if (size > 1 && odd) torch->recv(tensors = {as_bytes(x.zero_())}, 0, 0)->wait();
  EXPECT_TRUE(same(x, all[0]));
  group.barrier();
}

TEST(Torch, ComparesSizesInPlaceOfShapesAndLetsBytesMeetAnyDtype) {
  for_each_group(use_other_shapes_and_raw_bytes);
  for_each_checked_group(use_other_shapes_and_raw_bytes);
}

void receive_from_any_source(const Group& group, std::mt19937& /*random*/) {
  constexpr int kRounds = 3;
  const auto torch = group.torch();
  std::vector<int> received(group.size());
  for (int round = 0; group.rank() > 0 && round < kRounds; ++round) {
    Tensors other_tag = {at::full({2}, -1.0)};
    Tensors message = {at::full({2}, (group.rank() * 10.0) + round)};
    const auto ahead = torch->send(other_tag, 0, 8 + round);
    torch->send(message, 0, 7)->wait();
    ahead->wait();
  }
  for (int count = 0; group.rank() == 0 && count < kRounds * (group.size() - 1); ++count) {
    Tensors message = {at::zeros({2, 2}).select(1, 0)};
    const auto work = torch->recvAnysource(message, 7);
    work->wait();
    const int source = work->sourceRank();
    EXPECT_TRUE(same(message[0], at::full({2}, (source * 10.0) + received[source])));
    const auto directed = torch->recv(message, source, 8 + received[source]++);
    directed->wait();
    EXPECT_EQ(directed->sourceRank(), source);
    EXPECT_TRUE(same(message[0], at::full({2}, -1.0)));
  }
  torch->monitoredBarrier({});
}

TEST(Torch, ReceivesFromAnySourceByTagAndInEachSendersOrder) {
  for_each_group(receive_from_any_source);
  for_each_checked_group(receive_from_any_source);
}

TEST(Torch, NumbersItsCalls) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto torch = group.cpu().torch();
    const std::uint64_t before = torch->getSequenceNumberForGroup();
    const auto work = torch->barrier();
    work->wait();
    EXPECT_EQ(work->getSequencenumber(), before + 1);
    EXPECT_EQ(torch->getSequenceNumberForGroup(), before + 1);
  });
}

TEST(Torch, AClosedGroupFinishesItsCallsAndFreesItsName) {
  on_every_rank([](const ProcessGroupCollection& built) {
    ProcessGroupCollection pgs = built;
    for (int round = 0; round < 3 && pgs.rank().value() < 3; ++round) {
      const Group group = pgs.new_group("brief", {2, 0, 1});
      group.serve("round", [=] { return round; });
      group.cpu().barrier();
      EXPECT_EQ(group.call<int>(group.next(), "round"), round);
      group.cpu().barrier();
      const auto gathered = group.all_gather_async(mine(group, {3}));
      if (round == 0) {
        group.torch()->shutdown();
      } else {
        group.close();
      }
      EXPECT_TRUE(same(gathered.wait(), at::cat(values_of_all(3, {3}))));
      EXPECT_THAT([&] { group.cpu().barrier(); }, Raises<AbortedError>("closed"));
      EXPECT_THAT([&] { std::ignore = pgs["brief"]; }, Raises<UnsetGroupError>("closed"));
      EXPECT_FALSE(pgs.has("brief"));
    }
    pgs.world().torch()->shutdown();
    expect_usable(pgs.world());
  });
}

}  // namespace
}  // namespace rankmesh::test
