#include <sys/resource.h>

#include <latch>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/comm/trace/inquiry.h"
#include "rankmesh/groups/job_store.h"
#include "rankmesh/tests/support/counting_store.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

/// The store's calls and bytes for each rank, when all but the last time out in one barrier.
std::pair<double, double> load_of_an_inquiry(int world) {
  const detail::LocalStore server = detail::serve_local_store();
  const auto load = std::make_shared<CountingStore::Load>();
  std::latch ready(world);
  std::latch judged(world);
  on_threads(world, [&](int rank) {
    const auto open = [&] {
      return c10::make_intrusive<CountingStore>(
          c10::make_intrusive<c10d::TCPStore>("127.0.0.1",
                                              c10d::TCPStoreOptions{.port = server.port}),
          load);
    };
    const detail::StoreClient store(open, "the store", 5min);
    detail::RankStatus status{.rank = GlobalRank(rank)};
    const bool waits = rank < world - 1;
    if (waits) {
      status.calls = {{.id = 1,
                       .group = "world",
                       .stream = "world",
                       .peer_stream = "world",
                       .sequence = 1,
                       .operation = "barrier",
                       .others = Ranks::range(0, world),
                       .awaited = true}};
    }
    detail::Mailbox mailbox(store, status.rank);
    detail::Inquiry inquiry(store, mailbox,
                            {status.rank, world, std::nullopt, detail::describe_plainly,
                             [&] { return status; }, [](GlobalRank) { return false; }});
    mailbox.start();
    ready.arrive_and_wait();
    if (waits) {
      const Verdict verdict = inquiry.investigate(1);
      EXPECT_THAT(verdict.culprits, testing::ElementsAre(GlobalRank(world - 1))) << verdict.text;
    }
    judged.arrive_and_wait();
    mailbox.stop();
  });
  return {static_cast<double>(load->calls) / world, static_cast<double>(load->bytes) / world};
}

TEST(Scale, AThousandRanksThatTimeOutTogetherLoadTheStoreLinearly) {
  on_processes(
      1,
      [](int /*rank*/) {
        rlimit files{};
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
        const auto [few_calls, few_bytes] = load_of_an_inquiry(100);
        const auto [many_calls, many_bytes] = load_of_an_inquiry(1000);
        EXPECT_LT(many_calls, 2 * few_calls);
        EXPECT_LT(many_bytes, 2 * few_bytes);
      },
      -1, 200s);
}

TEST(Scale, AGroupTooLargeForAFullMeshHasEveryOperationAndCanBeAborted) {
  on_processes(19, [](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu, timeout: 60s}");
    const Group world = pgs.world();
    const Resources before = Resources::now();
    world.barrier();
    EXPECT_EQ(world.broadcast_object(rank, 7), 7);
    EXPECT_LT(Resources::now().descriptors - before.descriptors, 18);
    pgs.dp().barrier();

    const at::Tensor all = at::stack(values_of_all(19, {19}));
    EXPECT_TRUE(same(world.all_gather(all[rank]), all.flatten()));
    EXPECT_TRUE(same(world.all_to_all(all[rank]), all.select(1, rank)));
    EXPECT_TRUE(same(world.reduce_scatter(all[rank]), all.sum(0).narrow(0, rank, 1)));
    EXPECT_EQ(world.gather_object(rank, 3).size(), rank == 3 ? 19 : 0);
    pgs.dp().barrier();
    if (rank > 0) {
      const Pending<void> stuck = world.barrier_async();
      world.abort();
      EXPECT_THROW(stuck.wait(), AbortedError);
    }
    pgs.dp().barrier();
  });
}

}  // namespace
}  // namespace rankmesh::test
