// Tests which store a job uses for its rendezvous, and that it hardly needs the store afterwards.

#include <unistd.h>

#include <csignal>
#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/control/network.h"
#include "rankmesh/groups/bootstrap/rendezvous.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

std::string master_port() {
  return std::getenv("MASTER_PORT");
}

auto store_on_master_port(bool serves, bool shared = false) {
  const c10d::TCPStoreOptions options{.port = static_cast<std::uint16_t>(std::stoi(master_port())),
                                      .isServer = serves,
                                      .waitWorkers = false,
                                      .multiTenant = shared};
  return c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
}

void become(int rank, int world) {
  setenv("RANK", std::to_string(rank).c_str(), 1);
  setenv("WORLD_SIZE", std::to_string(world).c_str(), 1);
}

/// Runs `body` on ranks whose store a launcher hosts, which they can signal.
void under_a_launcher(int ranks, const std::function<void(int rank, pid_t launcher)>& body) {
  on_processes(
      ranks + 1,
      [&](int rank) {
        const auto store = store_on_master_port(rank == ranks);
        if (rank == ranks) store->Store::set("launcher", std::to_string(getpid()));
        while (rank == ranks) pause();
        become(rank, ranks);
        setenv("TORCHELASTIC_USE_AGENT_STORE", "True", 1);
        body(rank, std::stoi(store->get_to_str("launcher")));
      },
      ranks);
}

void expect_late(const std::function<void()>& call, int late) {
  try {
    call();
    ADD_FAILURE() << "the call returned";
  } catch (const TimeoutError& error) {
    EXPECT_EQ(error.verdict().cause, Verdict::Cause::kLate) << error.what();
    EXPECT_THAT(error.verdict().culprits, testing::ElementsAre(GlobalRank(late)));
  }
}

TEST(Store, OneThatIsStoppedForFiveSecondsRecovers) {
  const SharedCounter judged;
  under_a_launcher(2, [&](int rank, pid_t launcher) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu, timeout: 30s}");
    pgs.world().barrier();
    std::jthread stopper;
    if (rank == 0) {
      kill(launcher, SIGSTOP);
      stopper = std::jthread([=] {
        std::this_thread::sleep_for(5s);
        kill(launcher, SIGCONT);
      });
      expect_late([&] { pgs.dp().barrier({.timeout = 200ms}); }, 1);
      judged.add();
    }
    judged.wait_for(1);
    pgs.store()->set(std::to_string(rank), "here");
    EXPECT_EQ(pgs.store()->get_to_str(std::to_string(1 - rank)), "here");
    // Only the store records that rank 1 has left, and has not died.
    if (rank == 1) return;
    std::this_thread::sleep_for(500ms);
    EXPECT_THAT([&] { pgs.world().barrier(); }, Raises<PeerError>("left early"));
  });
}

TEST(Store, WithoutItGroupsCallsAndVerdictsGoOn) {
  const SharedCounter judged;
  // The world is too large for a full mesh, so it has yet to dial most of its pairs.
  constexpr int kRanks = 18;
  under_a_launcher(kRanks, [&](int rank, pid_t launcher) {
    const ProcessGroupCollection pgs =
        build("{mesh: {tp: 2}, runtime: {device: cpu, timeout: 40s}}");
    const Group world = pgs.world();
    world.serve("rank", [=] { return rank; });
    world.barrier();
    if (rank == 0) kill(launcher, SIGKILL);
    world.barrier();
    std::this_thread::sleep_for(200ms);
    if (rank == 0) {
      try {
        pgs.store()->add("key", 1);
        ADD_FAILURE() << "the store lives";
      } catch (const PeerError& error) {
        EXPECT_EQ(error.verdict().cause, Verdict::Cause::kStoreLost);
      }
    }

    const at::Tensor all = at::stack(values_of_all(kRanks, {kRanks}));
    EXPECT_TRUE(same(world.all_to_all(all[rank]), all.select(1, rank)));
    EXPECT_EQ(world.call<int>((rank + 7) % kRanks, "rank"), (rank + 7) % kRanks);
    EXPECT_EQ(pgs.tp().broadcast_object(rank, 0), rank / 2 * 2);
    if (rank == 5) judged.wait_for(1);
    if (rank != 4) return;
    expect_late([&] { pgs.tp().barrier({.timeout = 200ms}); }, 5);
    // Those that have begun to close still serve.
    EXPECT_EQ(world.call<int>(0, "rank"), 0);
    judged.add();
  });
}

TEST(Store, AnotherProgramsIsNamedAndLeftAlone) {
  const SharedCounter step;
  on_processes(3, [&](int process) {
    if (process == 2) {
      const auto store = store_on_master_port(true);
      step.add();
      step.wait_for(3);
      EXPECT_EQ(store->getNumKeys(), 0);
      return;
    }
    become(process, 2);
    step.wait_for(1);
    EXPECT_THAT([] { build("runtime: {timeout: 2s}"); },
                Raises<Error>(master_port(), process == 0 ? "another process" : "another job's"));
    step.add();
  });
}

TEST(Store, APortThatIsNoStoreIsNamed) {
  const SharedCounter step;
  on_processes(2, [&](int rank) {
    if (rank == 1) {
      const auto silent = detail::listen_for("127.0.0.1", std::stoi(master_port()));
      step.add();
      return step.wait_for(2);
    }
    step.wait_for(1);
    EXPECT_THAT([] { build("runtime: {timeout: 10m}"); }, Raises<SetupError>(master_port()));
    step.add();
  });
}

TEST(Store, ASecondJobOnTheSamePortIsRefusedAndHarmsNothing) {
  const SharedCounter step;
  on_processes(4, [&](int process) {
    become(process % 2, 2);
    if (process >= 2) {
      step.wait_for(2);
      EXPECT_THAT([] { build("runtime: {timeout: 10m}"); },
                  Raises<SetupError>("port " + master_port(), "choose another MASTER_PORT"));
      return step.add();
    }
    const ProcessGroupCollection first = build("runtime: {device: cpu}");
    step.add();
    step.wait_for(4);
    EXPECT_EQ(build("runtime: {device: cpu}").dp().broadcast_object(process, 1), 1);
  });
}

TEST(Store, OneThatRankZerosProcessHasIsShared) {
  for (const bool made_for_sharing : {true, false}) {
    const SharedCounter closed;
    on_processes(2, [&](int rank) {
      const auto own = store_on_master_port(rank == 0, made_for_sharing);
      EXPECT_EQ(build("runtime: {device: cpu}").dp().broadcast_object(rank, 1), 1);
      EXPECT_GT(own->getNumKeys(), 0);
      closed.add();
      closed.wait_for(2);
    });
  }
}

TEST(Secret, TheOneThatRanksAgreeOnIsNewAndIsNotInTheStore) {
  // More ranks than have their copies under one key.
  constexpr int kRanks = 20;
  const std::string path = testing::TempDir() + "/secret.store";
  const auto store = c10::make_intrusive<c10d::FileStore>(path, -1);
  const Plan plan(parse_spec(""), kRanks);
  std::set<std::string> secrets;
  std::mutex mutex;
  for (const std::size_t meetings : {1, 2}) {
    on_threads(kRanks, [&](int rank) {
      const detail::StoreClient client([&] { return store->clone(); }, "the store", 1min);
      const detail::RendezvousResult meeting = detail::rendezvous(
          client, {.rank = rank, .world_size = kRanks, .host = "a", .address = {"127.0.0.1", 1}},
          plan, {}, detail::Deadline(1min));
      const std::scoped_lock lock(mutex);
      secrets.insert(meeting.secret);
    });
    EXPECT_EQ(secrets.size(), meetings);
  }
  std::ostringstream all_that_was_written;
  all_that_was_written << std::ifstream(path).rdbuf();
  EXPECT_NE(all_that_was_written.str().find("roster"), std::string::npos);
  for (const std::string& secret : secrets) {
    EXPECT_EQ(secret.size(), 32);
    EXPECT_EQ(all_that_was_written.str().find(secret), std::string::npos);
  }
}

TEST(Secret, RanksWithOneCallEachOtherAndRanksWithTwoAreTold) {
  under_a_launcher(2, [](int rank, pid_t /*launcher*/) {
    setenv("RANKMESH_SECRET", "sesame", 1);
    const ProcessGroupCollection pgs = build("runtime: {device: cpu}");
    EXPECT_EQ(pgs.dp().remote("rank", [=] { return rank; })(), 1 - rank);
    setenv("RANKMESH_SECRET", rank == 0 ? "sesame" : "barley", 1);
    EXPECT_THAT([] { build("runtime: {device: cpu}"); },
                testing::AllOf(Raises<SetupError>("RANKMESH_SECRET", "on rank 0", "on rank 1")));
  });
}

}  // namespace
}  // namespace rankmesh::test
