// Jobs that lose ranks at seeded points, and carry on. $RANKMESH_FAULTS says how many run on real
// processes, and twenty times as many run in this one. A test's number is its seed.

#include <algorithm>
#include <array>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include <fmt/format.h>

#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

enum class Remedy : std::uint8_t { kSpares, kShrink, kNone };

/// A job that goes on until it has survived its losses. Whatever returns must be right, and every
/// error must name a victim.
struct Survivor {
  std::set<int> victims;
  int losses = 0;
  Remedy remedy = Remedy::kSpares;
  std::function<void(const std::string& point)> reach = [](const std::string& /*point*/) {};

  void expect_only_victims(const std::vector<GlobalRank>& ranks, const std::string& text) const {
    EXPECT_FALSE(ranks.empty()) << text;
    for (const GlobalRank rank : ranks) EXPECT_TRUE(victims.contains(rank.value())) << text;
  }

  void step(const ProcessGroupCollection& pgs, int number) const {
    const auto value_of = [&](int rank) { return values_of(rank, {64}) + number; };
    const Group world = pgs.world();
    reach("connect");
    pgs.dp().connect();
    reach("call");
    for (const Group& group : {pgs.tp(), pgs.dp()}) {
      const at::Tensor sum = value_of(group.rank());
      group.all_reduce(sum);
      EXPECT_TRUE(same(sum, at::stack(values_of_all(group.size(), {64})).add(number).sum(0)));
    }
    EXPECT_TRUE(same(world.ring_shift(value_of(world.rank())), value_of(world.prev())));
    reach("suspend");
    pgs.suspend();
    EXPECT_EQ(world.call<int>(world.next(), "rank"), world.next());
    pgs.resume();
  }

  /// Returns whether this rank came to the end.
  bool run(ProcessGroupCollection pgs) const {
    const auto serve = [&] {
      pgs.world().serve("rank", [rank = pgs.world().rank()] { return rank; });
    };
    serve();
    std::int64_t survived = std::ssize(pgs.last_change().value_or(Change()).lost);
    std::int64_t number = 0;
    while (true) {
      try {
        for (bool is_last = false; !is_last; ++number) {
          const at::Tensor most = at::tensor({number, survived});
          pgs.world().all_reduce(most, {.op = ReduceOp::kMax});
          number = most[0].item<std::int64_t>();
          survived = most[1].item<std::int64_t>();
          is_last = survived >= losses;
          step(pgs, static_cast<int>(number));
        }
        pgs.world().barrier();
        reach("close");
        return true;
      } catch (const CommunicationError& error) {
        expect_only_victims(error.verdict().culprits, error.what());
      }
      reach("regroup");
      try {
        if (remedy == Remedy::kShrink) {
          pgs = pgs.shrink("dp");
          serve();
        } else {
          pgs.regroup();
        }
      } catch (const ExcludedError& error) {
        EXPECT_EQ(remedy, Remedy::kShrink) << error.what();
        return false;
      } catch (const RecoveryError& error) {
        EXPECT_EQ(remedy, Remedy::kNone) << error.what();
        expect_only_victims(error.verdict().culprits, error.what());
        return false;
      }
      const Change change = pgs.last_change().value();
      expect_only_victims(change.lost, "they were lost");
      survived += std::ssize(change.lost);
    }
  }
};

int case_count() {
  const char* given = std::getenv("RANKMESH_FAULTS");
  return given == nullptr ? 12 : std::stoi(given);
}

class InProcess : public testing::TestWithParam<int> {};

TEST_P(InProcess, TheJobGoesOnOrAllAreToldWhyNot) {
  std::mt19937 random(GetParam());
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const auto any_kind = [&] { return below(2) == 0 ? Fault::Kind::kDie : Fault::Kind::kStall; };
  const int tp = 1 + below(2);
  const int world = tp * (5 - tp + below(2) + 1);
  const std::string point =
      std::array{"", "", "connect", "suspend", "resume", "close"}.at(below(6));
  const bool closes = point == "close";

  Survivor survivor{
      .remedy = std::array{Remedy::kSpares, Remedy::kSpares, Remedy::kShrink, Remedy::kNone}.at(
          below(4))};
  const int first = below(world);
  const int second = (first + 1 + below(world - 1)) % world;
  std::vector<Fault> faults = {
      {any_kind(), first, "", point, closes ? 1 : 1 + below(point.empty() ? 20 : 3)}};
  const int sequel = closes ? 0 : below(survivor.remedy == Remedy::kSpares ? 4 : 2);
  const char* recovering = survivor.remedy == Remedy::kShrink ? "shrink" : "regroup";
  if (sequel == 1) faults.push_back({any_kind(), second, "", recovering});
  if (sequel == 2) faults.push_back({any_kind(), second, "", "", 1 + below(20)});
  if (sequel == 3) faults.push_back({any_kind(), world, "", "", 1 + below(10)});  // the newcomer
  std::set<int> broken_replicas;
  for (const Fault& fault : faults) {
    survivor.victims.insert(fault.rank == world ? first : fault.rank);
    broken_replicas.insert(fault.rank / tp);
  }
  survivor.losses = closes ? 0 : static_cast<int>(faults.size());

  const int spares = survivor.remedy == Remedy::kSpares ? 2 : 0;
  std::atomic<int> finished = 0;
  run_ranks(fmt::format("{{mesh: {{tp: {}}}, runtime: {{spares: {}, timeout: 60s}}}}", tp, spares),
            [&](const ProcessGroupCollection& pgs) { finished += survivor.run(pgs) ? 1 : 0; },
            {.world_size = world, .seed = GetParam(), .faults = faults});
  const int whole = world - (tp * static_cast<int>(broken_replicas.size()));
  EXPECT_EQ(finished,
            (closes ? world : std::array{world, whole, 0}.at(static_cast<int>(survivor.remedy))));
}

INSTANTIATE_TEST_SUITE_P(Seeded, InProcess, testing::Range(0, 20 * case_count()));

class OnProcesses : public testing::TestWithParam<int> {};

// Every 24 seeds have each point, with each signal, on the store's host and on another rank.
TEST_P(OnProcesses, TheJobGoesOn) {
  constexpr int kWorld = 4;
  const int seed = GetParam();
  std::mt19937 random(seed);
  const std::string point =
      std::array{"connect", "call", "suspend", "close", "regroup", "spare"}.at(seed % 6);
  const int signal = (seed / 6) % 2 == 0 ? SIGKILL : SIGSTOP;
  const int first =
      (seed + (seed / 12)) % 2 == 0 ? 0 : 1 + static_cast<int>(random() % (kWorld - 1));
  const int second =
      point == "spare" ? kWorld : (first + 1 + static_cast<int>(random() % (kWorld - 1))) % kWorld;
  const auto delay =
      1us + std::chrono::microseconds(random() % (random() % 2 == 0 ? 2'000 : 20'000));
  const bool has_second = point == "regroup" || point == "spare";
  Spec spec = parse_spec("{mesh: {tp: 2}, runtime: {device: cpu, timeout: 3s, spares: 2}}");
  spec.runtime.cpu_backend = kCpuBackends.at(random() % kCpuBackends.size());

  const SharedCounter built;
  const SharedCounter finished;
  const auto body = [&](int process) {
    Survivor survivor{{first}, point == "close" ? 0 : point == "regroup" ? 2 : 1};
    if (point == "regroup") survivor.victims.insert(second);
    survivor.reach = [&, armed = false](const std::string& reached) mutable {
      const bool is_due = process == first ? reached == (has_second ? "call" : point)
                                           : process == second && reached == point && has_second;
      if (is_due && point == "spare") built.wait_for(kWorld + 1);
      if (is_due && !std::exchange(armed, true)) signal_after(signal, delay);
    };
    const std::jthread idle_spares_end([&] {
      if (process != second || point != "spare") return;
      built.wait_for(kWorld);
      built.add();
      kill(getpid(), signal);
    });
    const auto pgs = Builder(spec).try_build();
    if (!pgs) return;
    if (process < kWorld) built.add();
    if (survivor.run(*pgs)) finished.add();
  };
  on_processes(kWorld + 2, body, has_second ? std::set{first, second} : std::set{first}, 90s);
  EXPECT_GE(finished.value(), point == "close" ? kWorld - 1 : kWorld);
}

INSTANTIATE_TEST_SUITE_P(Seeded, OnProcesses, testing::Range(0, case_count()));

}  // namespace
}  // namespace rankmesh::test
