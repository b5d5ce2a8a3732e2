// Sends and receives that stand for long, are many, or are never matched. Each job's timeout is
// either too short to last, or longer than the test may take.

#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

constexpr const char* kPatientJob = "runtime: {device: cpu, timeout: 10m}";
constexpr int kFromAnySource = -1;

WorkPtr start_send(const Group& group, const at::Tensor& tensor, int to, int tag) {
  Tensors tensors = {tensor};
  return group.torch()->send(tensors, to, tag);
}

WorkPtr start_receive(const Group& group, const at::Tensor& tensor, int from, int tag) {
  Tensors tensors = {tensor};
  return from == kFromAnySource ? group.torch()->recvAnysource(tensors, tag)
                                : group.torch()->recv(tensors, from, tag);
}

void on_each_backend(int ranks, const std::function<void(ProcessGroupCollection&)>& body,
                     const std::set<int>& victims = {}) {
  for (const CpuBackend backend : kCpuBackends) {
    const auto be_rank = [&](int /*rank*/) {
      ProcessGroupCollection pgs = build(kPatientJob, backend);
      body(pgs);
    };
    on_processes(ranks, be_rank, victims);
  }
}

TEST(PendingTransfers, StandPastTheTimeoutUntilSomebodyWaits) {
  on_each_backend(2, [](ProcessGroupCollection& pgs) {
    const Group dp = pgs.dp();
    const Tensors got = {at::zeros({2}), at::zeros({2})};
    std::vector<WorkPtr> works;
    if (dp.rank() == 0) {
      dp.set_timeout(Duration(2000));
      works = {start_receive(dp, got[0], 1, 1), start_receive(dp, got[1], kFromAnySource, 2),
               start_send(dp, values_of(3, {2}), 1, 3)};
      dp.set_timeout(std::chrono::minutes(10));
      std::this_thread::sleep_for(Duration(2500));
    }
    dp.barrier();
    if (dp.rank() == 1) {
      for (const int tag : {1, 2}) start_send(dp, values_of(tag, {2}), 0, tag)->wait();
      start_receive(dp, got[0], 0, 3)->wait();
      EXPECT_TRUE(same(got[0], values_of(3, {2})));
    }
    dp.barrier();
    for (const WorkPtr& work : works) work->wait();
    EXPECT_TRUE(dp.rank() == 1 || same(got, {values_of(1, {2}), values_of(2, {2})}));
    EXPECT_FALSE(pgs.has_failed());
  });
}

TEST(PendingTransfers, TimeOutOnceTheyAreAwaitedOrHaveATimeoutOfTheirOwn) {
  on_each_backend(2, [](ProcessGroupCollection& pgs) {
    const Group dp = pgs.dp();
    const at::Tensor x = at::zeros({1});
    if (dp.rank() == 0) {
      for (const Group& group : {dp, dp.cpu()}) group.set_timeout(Duration(200));
      EXPECT_THAT([&] { dp.recv_async(x, 1).wait(); }, Raises<TimeoutError>("200ms", "rank 1"));
      const auto future = start_receive(dp.cpu(), x, kFromAnySource, 0)->getFuture();
      future->wait();
      EXPECT_THAT(future->tryRetrieveErrorMessage(), testing::HasSubstr("200ms"));
      const Pending<void> polled = pgs.world().cpu().recv_async(x, 1, {.timeout = Duration(200)});
      while (!polled.ready()) std::this_thread::sleep_for(Duration(10));
      EXPECT_THAT([&] { polled.wait(); }, Raises<TimeoutError>("200ms"));
    }
    pgs.world().barrier();
  });
}

void trade_thousands_in_different_orders(ProcessGroupCollection& pgs) {
  constexpr int kEach = 700;
  const Group dp = pgs.dp();
  const int peer = 1 - dp.rank();
  std::vector<int> tags(3 * kEach);
  std::iota(tags.begin(), tags.end(), 0);
  std::ranges::shuffle(tags, std::mt19937(dp.rank()));
  const at::Tensor got = at::full({3 * kEach}, -1, at::kInt);
  // Rank 0 posts all at once: sends, receives, and receives from any source.
  const auto start = [&](int tag) {
    if ((tag < kEach) == (dp.rank() == 0)) return start_send(dp, at::tensor({tag}), peer, tag);
    return start_receive(dp, got.narrow(0, tag, 1), tag < 2 * kEach ? peer : kFromAnySource, tag);
  };
  std::vector<WorkPtr> works;
  const int threads = Resources::now().threads;
  if (dp.rank() == 0) std::ranges::transform(tags, std::back_inserter(works), start);
  dp.barrier();
  EXPECT_LT(Resources::now().threads - threads, 50);
  dp.barrier();
  // Rank 1 takes half of them one by one, while rank 0 waits elsewhere, and then the rest at once.
  for (int i = 0; dp.rank() == 1 && i < std::ssize(tags); ++i) {
    works.push_back(start(tags[i]));
    if (i < std::ssize(tags) / 2) works.back()->wait();
  }
  dp.barrier();
  for (const WorkPtr& work : works) work->wait();
  const at::Tensor all = at::arange(3 * kEach, at::kInt);
  const auto own = dp.rank() == 0 ? at::indexing::Slice(kEach) : at::indexing::Slice(0, kEach);
  EXPECT_TRUE(same(got.index({own}), all.index({own})));
}

TEST(PendingTransfers, ThousandsHoldFewThreadsAndMatchInAnyOrder) {
  on_each_backend(2, trade_thousands_in_different_orders);
  run_ranks("world_size: 2", trade_thousands_in_different_orders);
}

// Rank 0 also asks the member that does not send. The queues of these tags are dropped, and those
// queries withdrawn, many times before each tag is used again by the other sender.
TEST(PendingTransfers, ATagStillMatchesAfterAThousandOthersHaveBeenUsed) {
  constexpr int kTags = 1000;
  const auto body = [](ProcessGroupCollection& pgs) {
    const Group dp = pgs.dp();
    const at::Tensor got = at::zeros({1}, at::kInt);
    for (int number = 0; number < 3 * kTags; ++number) {
      const int sender = 1 + (number / kTags % 2);
      if (dp.rank() == sender) start_send(dp, at::tensor({number}), 0, number % kTags)->wait();
      if (dp.rank() == 0) {
        const WorkPtr work = start_receive(dp, got, kFromAnySource, number % kTags);
        work->wait();
        ASSERT_EQ(std::pair(work->sourceRank(), got.item<int>()), std::pair(sender, number));
      }
      if (number % kTags == kTags - 1) dp.barrier();
    }
  };
  on_each_backend(3, body);
}

TEST(PendingTransfers, FromAnySourceFailOnceEverySenderIsGone) {
  const auto body = [](ProcessGroupCollection& pgs) {
    const Group dp = pgs.dp();
    const at::Tensor x = at::zeros({2});
    dp.barrier();
    if (dp.rank() == 1) std::raise(SIGKILL);
    if (dp.rank() == 2) return start_send(dp, values_of(2, {2}), 0, 0)->wait(), pgs.close();
    const WorkPtr first = start_receive(dp, x, kFromAnySource, 0);
    first->wait();
    EXPECT_EQ(first->sourceRank(), 2);
    EXPECT_THAT([&] { start_receive(dp, x, kFromAnySource, 0)->wait(); },
                Raises<PeerError>("rank 1", "is dead"));
  };
  on_each_backend(3, body, {1});
}

TEST(PendingTransfers, AReceiveThatLosesItsPeerHarmsNothingUntilItIsAwaited) {
  on_each_backend(3, [](ProcessGroupCollection& pgs) {
    const Group dp = pgs.dp();
    const at::Tensor x = at::zeros({2});
    if (dp.rank() == 1) return dp.send(x, 0);
    if (dp.rank() == 2) return dp.send(values_of(2, {2}), 0);
    dp.recv(x, 1);
    const Pending<void> standing = dp.recv_async(at::zeros({1}), 1);
    while (!standing.ready()) std::this_thread::sleep_for(Duration(5));
    dp.recv(x, 2);
    EXPECT_TRUE(same(x, values_of(2, {2})));
    EXPECT_THAT([&] { standing.wait(); }, Raises<PeerError>("rank 1", "left early"));
    EXPECT_TRUE(pgs.has_failed());
  });
}

TEST(PendingTransfers, ClosingDropsReceivesWhoseSenderGoesOnWorking) {
  for (const CpuBackend backend : kCpuBackends) {
    const SharedCounter closed;
    on_processes(2, [&](int rank) {
      const ProcessGroupCollection pgs = build(kPatientJob, backend);
      const Group dp = pgs.dp();
      dp.connect(1 - rank);
      if (rank == 0) return closed.wait_for(1);
      std::vector<WorkPtr> works = {start_receive(dp.cpu(), at::zeros({1}), 0, 0)};
      for (int tag = 0; tag < 50; ++tag)
        works.push_back(start_receive(dp, at::zeros({1}), tag < 45 ? 0 : kFromAnySource, tag));
      pgs.close();
      EXPECT_FALSE(pgs.has_failed());
      for (const WorkPtr& work : works)
        EXPECT_THAT([&] { work->wait(); }, Raises<AbortedError>("closed before the peer came"));
      closed.add();
    });
  }
}

TEST(PendingTransfers, ClosingDeliversSendsUnlessTheirReceiverClosesWithoutThem) {
  on_each_backend(2, [](ProcessGroupCollection& pgs) {
    const Group dp = pgs.dp();
    const int peer = 1 - dp.rank();
    start_send(dp, at::zeros({1}), peer, 1);
    const at::Tensor x = values_of(dp.rank(), {2});
    // That is longer than a receive would be waited for.
    if (dp.rank() == 0) std::this_thread::sleep_for(Duration(2500));
    const Pending<void> late = dp.rank() == 1 ? dp.send_async(x, 0) : dp.recv_async(x, 1);
    if (dp.rank() == 0) late.wait();
    pgs.close();
    late.wait();
    EXPECT_TRUE(same(x, values_of(1, {2})));
  });
}

TEST(PendingTransfers, InProcessRanksMayEndWithAReceiveThatNobodyWaitsFor) {
  run_ranks("world_size: 2", [](ProcessGroupCollection& pgs) {
    const Pending<void> standing = pgs.dp().recv_async(at::zeros({1}), pgs.dp().next());
    pgs.dp().barrier();
    EXPECT_FALSE(standing.ready());
  });
}

}  // namespace
}  // namespace rankmesh::test
