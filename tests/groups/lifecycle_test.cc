#include <latch>
#include <thread>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/groups/session.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

std::string on_cpu(const std::string& mesh, const std::string& timeout = "30s") {
  return "{mesh: " + mesh + ", runtime: {device: cpu, timeout: " + timeout + "}}";
}

TEST(Connecting, FirstUsesInOppositeOrdersDoNotDeadlock) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build(on_cpu("{tp: 2}"));
    const Group first = rank == 0 ? pgs.tp() : pgs.world();
    const Group second = rank == 0 ? pgs.world() : pgs.tp();
    const auto start = [&](const Group& group) {
      return group.all_gather_v_async(values_of(rank, {rank + std::ssize(group.name())}));
    };
    const auto one = start(first);
    const auto other = start(second);
    for (const auto& [pending, length] :
         {std::pair(one, std::ssize(first.name())), std::pair(other, std::ssize(second.name()))}) {
      EXPECT_TRUE(same(pending.wait(), {values_of(0, {length}), values_of(1, {length + 1})}));
    }
  });
}

TEST(Connecting, ASendNeedsOnlyItsTwoEnds) {
  on_processes(4, [](int rank) {
    const ProcessGroupCollection pgs = build(on_cpu("{pp: 4}"));
    if (rank >= 2) return;
    const at::Tensor tensor = values_of(rank, {4'000'000});
    if (rank == 0) {
      pgs.pp().send(tensor, 1);
    } else {
      pgs.pp().recv(tensor, 0);
    }
    EXPECT_TRUE(same(tensor, values_of(0, {4'000'000})));
    EXPECT_FALSE(pgs.pp().is_initialized());
  });
}

TEST(Connecting, GroupsOfOneAndUnusedGroupsCostNothing) {
  const SharedCounter measured;
  on_processes(2, [&](int rank) {
    ProcessGroupCollection pgs = build(on_cpu("{tp: 2}"));
    measured.add();
    measured.wait_for(2);
    const Resources before = Resources::now();
    for (int i = 0; i < 50; ++i) pgs.new_group("unused" + std::to_string(i), {0, 1});
    for (const Group& alone : {pgs.pp(), pgs.dp(), pgs.cp().cpu()}) {
      alone.connect();
      EXPECT_TRUE(
          same(alone.ring_shift_async(alone.all_gather_async(values_of(rank, {2})).wait()).wait(),
               values_of(rank, {2})));
    }
    const Resources after = Resources::now();
    EXPECT_LE(after.threads, before.threads);
    EXPECT_EQ(after.descriptors, before.descriptors);
    EXPECT_FALSE(pgs.tp().is_initialized());
    measured.add();
    measured.wait_for(4);

    pgs.tp().barrier();
    EXPECT_GT(Resources::now().descriptors, before.descriptors);
    EXPECT_TRUE(pgs.tp().is_initialized());
    EXPECT_FALSE(pgs.tp().cpu().is_initialized());
    pgs.tp().barrier();
  });
}

TEST(Connecting, SmallGroupsShareAnEventThreadAndStillFailApart) {
  on_processes(2, [](int rank) {
    ProcessGroupCollection pgs = build(on_cpu("{tp: 2}"), CpuBackend::kGloo);
    pgs.tp().barrier();
    const int threads = Resources::now().threads;
    const Group other = pgs.new_group("other", {0, 1});
    other.barrier();
    pgs.tp().barrier();
    EXPECT_LE(Resources::now().threads, threads + 1);
    other.abort();
    EXPECT_THAT(pgs.tp().all_gather_object(rank), ElementsAre(0, 1));
  });
}

TEST(Connecting, ATransferOnTheBareBackendKeepsTheGroupsTimeout) {
  const SharedCounter done;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build(on_cpu("{tp: 2}", "2s"), CpuBackend::kGloo);
    const auto backend = pgs.tp().backend();
    if (rank == 1) return done.wait_for(1);
    Tensors tensors = {at::ones({1})};
    EXPECT_THAT([&] { backend->recv(tensors, 1, 0)->wait(); }, Raises<std::exception>("2000ms"));
    done.add();
  });
}

class ClosingABackend : public testing::TestWithParam<CpuBackend> {};
INSTANTIATE_TEST_SUITE_P(OnEach, ClosingABackend, testing::ValuesIn(kCpuBackends));

TEST_P(ClosingABackend, AHundredCyclesLeakNoThreadOrDescriptor) {
  on_processes(
      3,
      [](int rank) {
        const auto cycle = [&] {
          const ProcessGroupCollection pgs = build(on_cpu("{pp: 3}"), GetParam());
          EXPECT_THAT(pgs.pp().cpu().all_gather_object_async(rank).wait(), ElementsAre(0, 1, 2));
          EXPECT_TRUE(
              same(pgs.pp().ring_shift(values_of(rank, {2})), values_of(pgs.pp().prev(), {2})));
        };
        // libuv keeps a pipe for the life of the process.
        cycle();
        const Resources before = Resources::now();
        for (int round = 0; round < 100; ++round) cycle();
        EXPECT_EQ(Resources::now(), before);
      },
      -1, 200s);
}

// The hook holds a call between its admission and its queue.
TEST(Closing, ACallThatIsStartingFinishesFirst) {
  with_thread_ranks("world_size: 2", [](ProcessGroupCollection& pgs) {
    std::latch admitted(1);
    pgs.session().job->hooks.once_admitted = [&] {
      admitted.count_down();
      std::this_thread::sleep_for(300ms);
    };
    const std::jthread closer([&] {
      admitted.wait();
      pgs.close();
    });
    const at::Tensor tensor = at::ones({1});
    pgs.dp().all_reduce_async(tensor).wait();
    EXPECT_EQ(tensor.item<float>(), 2);
    EXPECT_THAT([&] { pgs.dp().barrier(); }, Raises<AbortedError>("the group is closed"));
  });
}

TEST(Closing, CallsThatRaceWithItFinishOrAreRefused) {
  for (int round = 0; round < 30; ++round) {
    with_thread_ranks("world_size: 2", [&](ProcessGroupCollection& pgs) {
      const auto call_until_refused = [](const Group& group) {
        EXPECT_THROW(while (true) ASSERT_EQ(group.all_gather(at::ones({1})).sum().item<float>(), 2),
                     Error);
      };
      const std::jthread one(call_until_refused, pgs.dp());
      const std::jthread other(call_until_refused, pgs.world().cpu());
      std::this_thread::sleep_for(round * 500us);
      pgs.close_after_failure();
    });
  }
}

TEST(Closing, TwoCollectionsLiveInOneProcess) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection first = build(on_cpu("{tp: 2}"));
    const ProcessGroupCollection second = build(on_cpu("{tp: 2}"));
    EXPECT_THAT(first.tp().all_gather_object(rank), ElementsAre(0, 1));
    first.close();
    EXPECT_THAT(second.tp().all_gather_object(rank + 5), ElementsAre(5, 6));
  });
}

/// Rank 0 is done at once. The others work for several timeouts, and only then need the store.
void finish_first(const std::function<ProcessGroupCollection(int)>& build_rank) {
  on_processes(3, [&](int rank) {
    ProcessGroupCollection pgs = build_rank(rank);
    if (rank == 0) return;
    std::this_thread::sleep_for(5s);
    EXPECT_THAT(pgs.new_group("late", {1, 2}, {.timeout = 20s}).all_gather_object(rank),
                ElementsAre(1, 2));
  });
}

TEST(Closing, TheStoresHostWaitsForPeersThatAreStillWorking) {
  finish_first([](int /*rank*/) { return build(on_cpu("{}", "2s")); });
}

TEST(Closing, SoDoesTheHostOfTheUsersOwnStore) {
  finish_first([](int rank) {
    const c10d::TCPStoreOptions options{
        .port = static_cast<std::uint16_t>(std::stoi(std::getenv("MASTER_PORT"))),
        .isServer = rank == 0,
        .numWorkers = 3};
    return Builder(parse_spec(on_cpu("{}", "2s")))
        .store(c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options), rank, 3)
        .build();
  });
}

TEST(Closing, AHostThatThrowsDoesNotWaitForEver) {
  const SharedCounter gone;
  on_processes(2, [&](int rank) {
    const auto work = [&] {
      const ProcessGroupCollection pgs = build(on_cpu("{}", "10m"));
      if (rank == 1) gone.wait_for(1);
      throw std::logic_error("the user's own");
    };
    EXPECT_THROW(work(), std::logic_error);
    gone.add();
  });
}

}  // namespace
}  // namespace rankmesh::test
