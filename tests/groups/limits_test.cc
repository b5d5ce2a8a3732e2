// Tests that a long job does not accumulate resources, and the errors that it gets at its host's
// limits.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kPlainJob = "runtime: {device: cpu, timeout: 10m}";

TEST(Limits, TheSoftLimitOfDescriptorsIsRaisedAndTheHardOneNamedToEveryMember) {
  on_processes(2, [](int rank) {
    rlimit limit{.rlim_cur = 64, .rlim_max = 300};
    setrlimit(RLIMIT_NOFILE, &limit);
    const ProcessGroupCollection pgs = build(kPlainJob, CpuBackend::kGloo);
    getrlimit(RLIMIT_NOFILE, &limit);
    EXPECT_EQ(limit.rlim_cur, 300);
    pgs.world().barrier();
    while (rank == 1 && open("/dev/null", O_RDONLY) < 295) continue;
    EXPECT_THAT([&] { pgs.dp().barrier(); },
                Raises<SetupError>("rank 1 (dp 1) needs", "limit of 300", "RLIMIT_NOFILE"));
    pgs.world().barrier();
  });
}

TEST(Limits, RanksOfTwoAddressFamiliesAreNamed) {
  on_processes(2, [](int rank) {
    const c10d::TCPStoreOptions options{
        .port = static_cast<std::uint16_t>(std::stoi(std::getenv("MASTER_PORT"))),
        .isServer = rank == 0,
        .waitWorkers = false};
    const auto store =
        c10::make_intrusive<c10d::TCPStore>(rank == 0 ? "127.0.0.1" : "::1", options);
    EXPECT_THAT([&] { std::ignore = Builder(parse_spec(kPlainJob)).store(store, rank, 2).build(); },
                Raises<SetupError>("rank 0 (dp 0) at 127.0.0.1", "rank 1 (dp 1) at ::1"));
  });
}

TEST(Limits, CallsToAFrozenPeerThatTimedOutDoNotPileUp) {
  const auto body = [](int rank) {
    const ProcessGroupCollection pgs = build(kPlainJob);
    pgs.world().serve("freeze", [] { std::raise(SIGSTOP); });
    if (rank == 1) std::this_thread::sleep_for(1min);
    const auto times_out = [&](const std::string& function, const auto&... arguments) {
      EXPECT_THAT([&] { pgs.world().call(1, function, {.timeout = 200ms}, arguments...); },
                  Raises<TimeoutError>("200ms"));
    };
    times_out("freeze");
    Tensors sent;
    for (int call = 0; call < 12; ++call) times_out("take", sent.emplace_back(at::ones({4 << 20})));
    const auto is_held = [](const at::Tensor& tensor) { return tensor.storage().use_count() > 1; };
    EXPECT_THAT(std::ranges::count_if(sent, is_held),
                testing::AllOf(testing::Gt(0), testing::Le(3)));
    _exit(testing::Test::HasFailure() ? 1 : 0);
  };
  on_processes(2, body, 1);
}

TEST(Limits, AReceiveFromAnySourceTimesOutAndNamesTheOthers) {
  const SharedCounter timed_out;
  on_processes(3, [&](int rank) {
    const ProcessGroupCollection pgs = build(kPlainJob);
    pgs.dp().set_timeout(300ms);
    Tensors message = {at::zeros({1})};
    if (rank == 0) {
      EXPECT_THAT([&] { pgs.dp().torch()->recvAnysource(message, 0)->wait(); },
                  Raises<TimeoutError>("300ms", "rank 1", "rank 2"));
      timed_out.add();
    }
    timed_out.wait_for(1);
  });
}

}  // namespace
}  // namespace rankmesh::test
