// Kills or stops one rank at a seeded moment. $RANKMESH_FAULTS says how many faults there are.

#include <array>
#include <csignal>
#include <random>
#include <thread>

#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

enum class Phase : std::uint8_t {
  kRendezvous,
  kConnecting,
  kCollective,
  kSend,
  kRemoteCall,
  kClosing
};
constexpr std::array kPhaseNames = {"Rendezvous", "Connecting", "Collective",
                                    "Send",       "RemoteCall", "Closing"};
constexpr Duration kFaultTimeout = 2s;

struct Strike {
  Phase phase;
  int signal;
  int ranks;
  int victim;
  std::int64_t elements;
  std::chrono::microseconds delay;  ///< from the start of the phase

  /// Every 24 seeds have each phase, with each signal, on the store's host and on another rank.
  explicit Strike(int seed)
      : phase(static_cast<Phase>(seed % 6)), signal(((seed / 6) % 2) == 0 ? SIGKILL : SIGSTOP) {
    std::mt19937 random(seed);
    ranks = 3 + static_cast<int>(random() % 2);
    victim = (seed + (seed / 12)) % 2 == 0 ? 0 : 1 + static_cast<int>(random() % (ranks - 1));
    elements = random() % 2 == 0 ? 8 : 1'000'000;
    const bool is_brief =
        phase == Phase::kRendezvous || phase == Phase::kConnecting || phase == Phase::kClosing;
    delay = 1us + std::chrono::microseconds(random() % (is_brief ? 4'000 : 60'000));
  }
};

/// One round of work that needs the victim. Whatever returns must be right.
void work(const Group& world, const Strike& strike, Phase phase) {
  const Shape shape = {strike.elements};
  const at::Tensor own = values_of(world.rank(), shape);
  if (phase == Phase::kRemoteCall) {
    const int peer = world.rank() == strike.victim ? world.next() : strike.victim;
    EXPECT_TRUE(same(world.call<at::Tensor>(peer, "echo", own), own));
  } else if (phase == Phase::kSend) {
    EXPECT_TRUE(same(world.ring_shift(own), values_of(world.prev(), shape)));
  } else {
    world.all_reduce(own);
    EXPECT_TRUE(same(own, at::stack(values_of_all(world.size(), shape)).sum(0)));
  }
}

enum class Carrier : std::uint8_t { kShm, kGloo, kTwoNodes };
constexpr std::array kCarrierNames = {"shm", "gloo", "two_nodes"};

class FaultSuite : public testing::TestWithParam<std::tuple<int, Carrier>> {};

TEST_P(FaultSuite, EverySurvivorGetsAnErrorInTimeAndCanClose) {
  const Strike strike(std::get<0>(GetParam()));
  const Carrier carrier = std::get<1>(GetParam());
  const auto body = [&](int rank) {
    if (carrier == Carrier::kTwoNodes) setenv("RANKMESH_HOST", rank % 2 == 0 ? "a" : "b", 1);
    const auto reach = [&](Phase phase) {
      if (rank == strike.victim && phase == strike.phase) signal_after(strike.signal, strike.delay);
    };
    std::optional<ProcessGroupCollection> pgs;
    auto started = std::chrono::steady_clock::now();
    try {
      reach(Phase::kRendezvous);
      pgs = build("runtime: {device: cpu, timeout: " + format_duration(kFaultTimeout) + "}",
                  carrier == Carrier::kGloo ? CpuBackend::kGloo : CpuBackend::kAuto);
      pgs->world().serve("echo", [](const at::Tensor& tensor) { return tensor; });
      reach(Phase::kConnecting);
      for (int round = 0; round < 1 || strike.phase != Phase::kClosing; ++round) {
        if (round == 1 && strike.phase > Phase::kConnecting) reach(strike.phase);
        started = std::chrono::steady_clock::now();
        work(pgs->world(), strike, strike.phase);
      }
      reach(Phase::kClosing);
    } catch (const CommunicationError& error) {
      EXPECT_LT(std::chrono::steady_clock::now() - started, kFaultTimeout + 5s) << error.what();
    }
    if (pgs) pgs->close();
  };
  on_processes(strike.ranks, body, strike.victim, 30s);
}

int fault_count() {
  const char* given = std::getenv("RANKMESH_FAULTS");
  return given == nullptr ? 12 : std::stoi(given);
}

std::string name_of_fault(const testing::TestParamInfo<FaultSuite::ParamType>& info) {
  const auto [seed, carrier] = info.param;
  const Strike strike(seed);
  return c10::str(strike.signal == SIGKILL ? "Kill" : "Stop", strike.victim, "In",
                  kPhaseNames.at(static_cast<int>(strike.phase)), seed, "_",
                  kCarrierNames.at(static_cast<int>(carrier)));
}

INSTANTIATE_TEST_SUITE_P(Seeded, FaultSuite,
                         testing::Combine(testing::Range(0, fault_count()),
                                          testing::Values(Carrier::kShm, Carrier::kGloo,
                                                          Carrier::kTwoNodes)),
                         name_of_fault);

class StatusFaultSuite : public testing::TestWithParam<int> {};

TEST_P(StatusFaultSuite, TheRankThatSleepsStopsOrDiesIsNamedAlone) {
  using enum JobReport::Rank::State;
  constexpr int kRanks = 16;
  std::mt19937 random(GetParam());
  const auto fate = std::array{kWorking, kStopped, kDead}.at(GetParam() % 3);
  const int victim = GetParam() % 4 == 0 ? 0 : static_cast<int>(random() % kRanks);
  const int asker = (victim + 1 + static_cast<int>(random() % (kRanks - 1))) % kRanks;
  const SharedCounter arrived;
  const SharedCounter asked;
  const auto check = [&](const JobReport& report) {
    for (const JobReport::Rank& rank : report.ranks) {
      const bool answers = rank.state == kWorking || rank.state == kWaiting;
      EXPECT_TRUE(rank.rank == victim ? rank.state == fate : answers) << to_text(report);
    }
    if (fate == kDead) return;  // The others' calls have failed, so nothing is stuck.
    EXPECT_EQ(report.verdict.value_or(Verdict()).culprits, std::vector{GlobalRank(victim)});
    if (fate == kWorking) {
      EXPECT_TRUE(report.ranks[victim].line.ends_with("SharedCounter::wait_for"))
          << to_text(report);
    }
  };
  const auto body = [&](int rank) {
    const ProcessGroupCollection pgs = build("{mesh: {tp: 4}, runtime: {device: cpu}}");
    const auto victims_pid = pgs.world().broadcast_object(getpid(), victim);
    pgs.tp().barrier();
    pgs.dp().barrier();
    arrived.add();
    arrived.wait_for(kRanks);
    if (rank == victim && fate == kWorking) asked.wait_for(1);
    if (rank == victim && fate != kWorking) raise(fate == kDead ? SIGKILL : SIGSTOP);
    std::thread asking([&] {
      if (rank != asker) return;
      std::this_thread::sleep_for(300ms);
      EXPECT_NO_THROW(check(ask_job()));
      asked.add();
      if (fate == kStopped) kill(victims_pid, SIGCONT);
    });
    try {
      pgs.tp().barrier();
      pgs.dp().barrier();
    } catch (const CommunicationError& error) {
      EXPECT_EQ(fate, kDead) << error.what();
    }
    asking.join();
    asked.wait_for(1);
  };
  on_processes(kRanks, body, fate == kDead ? victim : -1);
}

INSTANTIATE_TEST_SUITE_P(Seeded, StatusFaultSuite, testing::Range(0, fault_count()));

}  // namespace
}  // namespace rankmesh::test
