#include <optional>
#include <thread>

#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

TEST(Transfers, SendsAndReceivesOfEveryFormMatchInOrder) {
  for_each_group([](const Group& group, std::mt19937& random) {
    const int last = group.size() - 1;
    if (last == 0 || (group.rank() != 0 && group.rank() != last)) return;
    std::vector<LaidOut> held;
    Tensors expected;
    std::vector<Pending<void>> pending;
    for (int i = 0; i < 24; ++i) {
      const Shape shape = random_shape(random);
      expected.push_back(values_of(i, shape, all_dtypes()[i % all_dtypes().size()]));
      const at::Tensor start =
          group.rank() == 0 ? expected.back() : values_of(50, shape, expected.back().scalar_type());
      const at::Tensor& tensor = held.emplace_back(start, i + group.rank(), group.device()).view;
      if (group.rank() == 0) {
        if (i % 3 == 0) group.send(tensor, last);
        if (i % 3 == 1) pending.push_back(group.send_async(tensor, group.ranks()[last]));
        if (i % 3 == 2) pending.push_back(group.exchange_async({Transfer::send(tensor, last)}));
      } else {
        if (i % 4 == 0) group.recv(tensor, 0);
        if (i % 4 == 1) group.exchange({Transfer::recv(tensor, 0)});
        if (i % 4 >= 2) pending.push_back(group.recv_async(tensor, 0));
      }
    }
    for (const Pending<void>& each : pending) each.wait();
    for (std::size_t i = 0; i < held.size(); ++i) {
      EXPECT_TRUE(same(held[i].view, expected[i])) << i;
      EXPECT_TRUE(held[i].surroundings_intact()) << i;
    }
  });
}

TEST(Transfers, ExchangeWithEveryoneSendsFirstAndCannotDeadlock) {
  for_each_group([](const Group& group, std::mt19937&) {
    // Far more than any socket or NCCL buffers.
    const Shape shape = {3'000'000};
    const at::Tensor outgoing = mine(group, shape);
    std::vector<Transfer> transfers;
    Tensors incoming;
    for (int peer = group.size() - 1; peer >= 0; --peer)
      transfers.push_back(Transfer::send(outgoing, peer));
    for (int peer = 0; peer < group.size(); ++peer)
      transfers.push_back(Transfer::recv(incoming.emplace_back(at::empty_like(outgoing)), peer));
    for (const bool links : {true, false}) {
      for (const at::Tensor& each : incoming) each.zero_();
      group.exchange(transfers, {.links = links});
      group.exchange({}, {.links = links});
      EXPECT_TRUE(same(incoming, values_of_all(group.size(), shape)));
    }
  });
}

TEST(Transfers, RingShiftByAnyAmountAndInPlace) {
  for_each_group([](const Group& group, std::mt19937&) {
    for (const int shift : {1, -1, 0, 2, 7}) {
      const at::Tensor expected = values_of(
          (((group.rank() - shift) % group.size()) + group.size()) % group.size(), {100'000});
      const at::Tensor tensor = mine(group, {100'000});
      EXPECT_TRUE(same(group.ring_shift_async(tensor, {.shift = shift}).wait(), expected));
      group.ring_shift(tensor, {.shift = shift, .out = tensor});
      EXPECT_TRUE(same(tensor, expected));
    }
  });
}

TEST(Transfers, TheReceiverOfADictionaryNeedsToKnowNothing) {
  for_each_group([](const Group& group, std::mt19937&) {
    const TensorDict batch = {{"tokens", values_of(1, {2, 7}, at::kLong).to(group.device()).t()},
                              {"mask", values_of(2, {7}, at::kBool).to(group.device())},
                              {"lengths", values_of(3, {2}, at::kInt)},
                              {"none", values_of(4, {1, 0, 2}, at::kHalf).to(group.device())},
                              {std::string(5000, 'k'), values_of(5, {}).to(group.device())}};
    const auto expect_batch = [&](const TensorDict& arrived) {
      ASSERT_EQ(arrived.size(), batch.size());
      for (const auto& [key, tensor] : batch) {
        EXPECT_TRUE(same(arrived.at(key), tensor));
        EXPECT_EQ(arrived.at(key).device(), tensor.device());
      }
    };
    const int last = group.size() - 1;
    expect_batch(group.broadcast_dict(group.rank() == last ? batch : TensorDict(), last));
    EXPECT_TRUE(group.broadcast_dict_async({}, 0).wait().empty());
    const TensorDict passed =
        group.rank() == 0 ? batch : group.recv_dict_async(group.prev()).wait();
    if (group.rank() < last) group.send_dict(passed, group.next());
    expect_batch(passed);
  });
}

TEST(Async, ADroppedCallStillRunsAndLandsItsResult) {
  for_each_group([](const Group& group, std::mt19937&) {
    const LaidOut strided(values_of(group.rank(), {50, 40}), 2, group.device());
    group.all_reduce_async(strided.view);
    group.all_gather_async(mine(group, {1000}));
    const Pending<void> barrier = group.barrier_async();
    barrier.wait();
    EXPECT_TRUE(barrier.ready());
    EXPECT_TRUE(same(strided.view, total_of(group, {50, 40})));
  });
}

TEST(Async, ACpuTransferMovesOnWhileItsCallerWaitsOnAnotherGroup) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    const Group group = pgs["world"].cpu();
    const Shape shape = {3'000'000};
    for (const int waiter : {0, 4}) {
      const at::Tensor tensor = mine(group, shape);
      std::optional<Pending<void>> transfer;
      if (group.rank() == 0) transfer = group.send_async(tensor, 4);
      if (group.rank() == 4) transfer = group.recv_async(tensor, 0);
      if (group.rank() == waiter) transfer.value().wait();
      if (pgs.has("two")) pgs["two"].cpu().barrier();
      if (!transfer) continue;
      transfer->wait();
      EXPECT_TRUE(same(tensor, values_of(0, shape)));
    }
  });
}

TEST(Async, CallsKeepTheirOrderAndMayBeWaitedForInAny) {
  for_each_group([](const Group& group, std::mt19937&) {
    std::vector<Pending<at::Tensor>> pending;
    for (std::int64_t size = 0; size < 20; ++size)
      pending.push_back(group.all_gather_async(mine(group, {size})));
    expect_usable(group);
    for (std::int64_t size = 19; size >= 0; --size) {
      EXPECT_TRUE(same(pending[size].synchronize(), at::cat(values_of_all(group.size(), {size}))));
      EXPECT_TRUE(pending[size].ready());
      EXPECT_TRUE(pending[size].wait().is_same(pending[size].wait()));
    }
  });
}

TEST(Async, AGroupAndItsShadowServeTwoThreads) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto work = [](const Group& on) {
      for (int round = 0; round < 20; ++round) {
        expect_usable(on);
        EXPECT_EQ(on.broadcast_object(on.name() + std::to_string(on.rank()), 0), on.name() + "0");
      }
    };
    EXPECT_EQ(group.cpu().ranks(), group.ranks());
    EXPECT_EQ(group.cpu().cpu(), group.cpu());
    const std::jthread other(work, group.cpu());
    work(group);
  });
}

TEST(Async, CpuTensorsGoOverAnyGroup) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor tensor = values_of(group.rank(), {5});
    group.all_reduce(tensor);
    EXPECT_TRUE(same(tensor, total_of(group, {5})));
    const at::Tensor share =
        group.scatter(group.rank() == 0 ? values_of_all(group.size(), {2}) : Tensors(), 0);
    EXPECT_TRUE(share.is_cpu());
    EXPECT_TRUE(same(share, values_of(group.rank(), {2})));
  });
}

}  // namespace
}  // namespace rankmesh::test
