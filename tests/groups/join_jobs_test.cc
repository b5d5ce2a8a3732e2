#include "rankmesh/groups/join_jobs.h"

#include <csignal>

#include "rankmesh/control/network.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

/// Processes 0 and 1 are the trainer, and the others each a whole server.
class JoinJobs : public testing::Test {
 protected:
  ProcessGroupCollection join_as(int process, Duration timeout = 30s,
                                 const std::string& secret = "") const {
    const bool trains = process < 2;
    return join_jobs(address, {"trainer", "server"}, trains ? "trainer" : "server",
                     {.rank = trains ? process : 0,
                      .size = trains ? 2 : 1,
                      .device = at::kCPU,
                      .timeout = timeout,
                      .secret = secret});
  }

  static ReshardPlan halves_to_whole(const ProcessGroupCollection& both, const at::Tensor& own) {
    const int rank = both.world().rank();
    return rank < 2 ? both.world().plan_reshard({{"w", Shard(own, {2, 3}, {rank, 0})}}, {})
                    : both.world().plan_reshard({}, {{"w", own}});
  }

  const std::string address = "127.0.0.1:" + std::to_string(detail::listen_on("127.0.0.1").port());
};

TEST_F(JoinJobs, TheyReshardAndCallEachOtherWhateverTheirTimeouts) {
  on_processes(3, [&](int process) {
    const ProcessGroupCollection both = join_as(process, 30s + (process * 1s), "shared");
    EXPECT_EQ(both.rank(), GlobalRank(process));
    EXPECT_EQ(both.mesh("server").has("world"), process == 2);
    const at::Tensor own = process < 2 ? values_of(process, {3}) : at::zeros({2, 3});
    both.world().serve("weights", [&] { return own.clone(); });
    halves_to_whole(both, own).run();
    both.world().barrier();
    const GlobalRank server(both.plan().mesh("server").offset());
    EXPECT_TRUE(
        same(both.world().call<at::Tensor>(server, "weights"), at::stack(values_of_all(2, {3}))));
    both.world().barrier();
  });
}

TEST_F(JoinJobs, EitherLeavesWithoutWaitingAndTheOtherIsTold) {
  for (const bool trainer_leaves : {true, false}) {
    const SharedCounter left;
    on_processes(3, [&](int process) {
      const ProcessGroupCollection both = join_as(process, 10min);
      both.world().serve("ping", [] {});
      const ReshardPlan plan =
          halves_to_whole(both, at::zeros(process < 2 ? Shape{3} : Shape{2, 3}));
      if ((process < 2) == trainer_leaves) {
        both.close();
        return left.add();
      }
      left.wait_for(trainer_leaves ? 2 : 1);
      EXPECT_THROW(both.world().call(trainer_leaves ? 1 : 2, "ping"), PeerError);
      EXPECT_THAT([&] { plan.run(); }, Raises<PeerError>(trainer_leaves ? "trainer" : "server"));
    });
  }
}

TEST_F(JoinJobs, ANewServerTakesADeadOnesPlaceAtTheSameAddress) {
  const SharedCounter first_met;
  const auto body = [&](int process) {
    const at::Tensor own = process < 2 ? values_of(process, {3}) : at::zeros({2, 3});
    if (process == 3) {
      first_met.wait_for(3);
    } else {
      const ProcessGroupCollection both = join_as(process);
      const ReshardPlan plan = halves_to_whole(both, own);
      first_met.add();
      first_met.wait_for(3);
      if (process == 2) std::raise(SIGKILL);
      std::this_thread::sleep_for(300ms);  // The new one finds this meeting's store.
      EXPECT_THROW(plan.run(), PeerError);
    }
    const ProcessGroupCollection both = join_as(process);
    halves_to_whole(both, own).run();
    EXPECT_TRUE(process < 2 || same(own, at::stack(values_of_all(2, {3}))));
    both.world().barrier();
  };
  on_processes(4, body, 2);
}

TEST_F(JoinJobs, AJobThatDoesNotComeIsNamed) {
  EXPECT_THAT([&] { join_as(0, 300ms); }, Raises<TimeoutError>("'server' did not come"));
  EXPECT_THAT([&] { join_as(2, 300ms); }, Raises<TimeoutError>("the job 'trainer' at " + address));
}

TEST_F(JoinJobs, DifferentSecretsAreExplained) {
  on_processes(3, [&](int process) {
    EXPECT_THAT([&] { join_as(process, 30s, process < 2 ? "one" : "other"); },
                Raises<SetupError>("the secret", "RANKMESH_SECRET", "on ranks 0-1"));
  });
}

TEST_F(JoinJobs, AJobsOwnPortIsRefusedAndTheJobGoesOn) {
  on_processes(2, [](int rank) {
    const ProcessGroupCollection pgs = build("runtime: {device: cpu}");
    const std::string own = std::string("127.0.0.1:") + std::getenv("MASTER_PORT");
    EXPECT_THAT([&] { std::ignore = join_jobs(own, {"a", "b"}, "a", {.device = at::kCPU}); },
                Raises<SetupError>("choose another port"));
    EXPECT_EQ(pgs.world().broadcast_object(rank, 1), 1);
  });
}

TEST_F(JoinJobs, BadArgumentsAreRefusedAtOnce) {
  const auto refused = [&](const std::string& at, const std::vector<std::string>& jobs,
                           const JoinOptions& options, const std::string& phrase) {
    EXPECT_THAT([&] { std::ignore = join_jobs(at, jobs, "server", options); },
                Raises<ArgumentError>(phrase));
  };
  refused("node1", {"server"}, {}, "is not of the form HOST:PORT");
  refused(address, {"trainer", "servers"}, {}, "did you mean 'servers'");
  refused(address, {"server", "server"}, {}, "twice");
  refused(address, {"my trainer", "server"}, {}, "cannot be called 'my trainer'");
  refused(address, {"server"}, {.rank = 1}, "together");
  refused(address, {"server"}, {.rank = 1, .size = 1}, "no rank 1");
}

}  // namespace
}  // namespace rankmesh::test
