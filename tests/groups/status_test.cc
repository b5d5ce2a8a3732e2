#include <thread>

#include "rankmesh/groups/status/slow_stages.h"
#include "rankmesh/groups/status/stragglers.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {

[[gnu::noinline]] void load_batch(const SharedCounter& asked) {
  while (asked.value() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

namespace {

TEST(Status, ACppRanksFunctionIsNamedFromOutsideAndFromWithin) {
  const SharedCounter asked;
  on_processes(3, [&](int rank) {
    const ProcessGroupCollection pgs = build("{mesh: {tp: 3}, runtime: {device: cpu}}");
    pgs.tp().barrier();
    if (rank == 2) load_batch(asked);
    const Pending<void> barrier = pgs.tp().barrier_async();
    if (rank == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      for (const JobReport& report : {ask_job(), pgs.status()}) {
        EXPECT_EQ(report.verdict.value_or(Verdict()).culprits, std::vector{GlobalRank(2)});
        EXPECT_THAT(report.ranks[2].line, testing::EndsWith(" in rankmesh::test::load_batch"));
        EXPECT_THAT(to_text(report), testing::HasSubstr("rank 1 waits in tp.barrier #2"));
        EXPECT_EQ(report.ranks[1].groups.at("tp").calls, 2);
      }
      asked.add();
    }
    barrier.wait();
    EXPECT_EQ(pgs.stats().at("tp").calls, 2);
  });
}

TEST(Status, AServedCppFunctionThatHangsIsNamed) {
  const SharedCounter asked;
  on_processes(2, [&](int rank) {
    const ProcessGroupCollection pgs = build("{runtime: {device: cpu}}");
    pgs.world().serve("reward", [&] {
      load_batch(asked);
      return 1;
    });
    pgs.world().serve("check", [] { TORCH_CHECK(false, "no data"); });
    pgs.world().barrier();
    if (rank == 1) return;
    std::jthread caller([&] { EXPECT_EQ(pgs.world().call<int>(1, "reward"), 1); });
    JobReport report;
    for (const detail::Deadline limit(std::chrono::minutes(1));
         !report.verdict && !limit.expired();)
      report = pgs.status();
    asked.add();
    EXPECT_THAT(report.verdict.value_or(Verdict()).text,
                testing::EndsWith(" in rankmesh::test::load_batch"));
    EXPECT_THAT(to_text(report), testing::HasSubstr("rank 1, serving 'reward' on world:"));
    try {
      pgs.world().call<int>(1, "check");
      ADD_FAILURE();
    } catch (const RemoteError& error) {
      EXPECT_THAT(error.traceback(), testing::HasSubstr("status_test.cc"));
    }
  });
}

/// Three stages of two ranks each. In each of 40 steps of 100 ms, a rank works for
/// `work(rank, step)` ms, and waits for the rest.
std::vector<int> slow_stages_of(const std::function<int(int, int)>& work) {
  constexpr std::int64_t kMs = 1000;
  detail::RankReports reports;
  for (int rank = 0; rank < 6; ++rank) {
    std::int64_t waited = 0;
    for (int step = 1; step <= 40; ++step) {
      waited += (100 - work(rank, step)) * kMs;
      reports[rank].pace.push_back({(step - 40) * kMs * 100, waited, step});
    }
  }
  std::vector<int> found;
  for (const auto& each :
       detail::find_slow_stages(reports, {{0, {0, 1}}, {1, {2, 3}}, {2, {4, 5}}}))
    found.push_back(each.stage);
  return found;
}

TEST(SlowStages, AreThoseWhoseRanksAllKeepWorkingMuchLonger) {
  using Found = std::vector<int>;
  EXPECT_EQ(slow_stages_of([](int rank, int) { return rank / 2 == 1 ? 90 : 45; }), Found{1});
  EXPECT_EQ(slow_stages_of([](int rank, int) { return rank / 2 == 2 ? 90 : 70; }), Found());
  EXPECT_EQ(slow_stages_of([](int rank, int) { return rank / 2 == 0 ? 20 : 90; }), Found());
  EXPECT_EQ(slow_stages_of([](int rank, int) { return rank == 2 ? 90 : 45; }), Found());
  EXPECT_EQ(slow_stages_of([](int rank, int step) { return rank < 2 && step < 20 ? 100 : 10; }),
            Found());
}

/// Four ranks with tp [0, 1] [2, 3] and dp [0, 2] [1, 3], whose clocks are hours apart. In each
/// step, a rank works for `work(rank, step)` ms and then all-reduces on tp and on dp.
std::vector<std::pair<int, double>> stragglers_of(const std::function<int(int, int)>& work) {
  constexpr std::int64_t kMs = 1000;
  detail::RankReports reports;
  std::array<std::int64_t, 4> now{};
  std::array<std::int64_t, 4> waited{};
  for (int step = 1; step <= 40; ++step) {
    for (int rank = 0; rank < 4; ++rank) now[rank] += work(rank, step) * kMs;
    for (const auto& [name, stride] : {std::pair{"tp", 1}, {"dp", 2}}) {
      const auto arrived = now;
      for (int rank = 0; rank < 4; ++rank) {
        now[rank] = std::max(arrived[rank], arrived[rank ^ stride]);
        const std::int64_t wait = now[rank] - arrived[rank];
        auto& group = reports[rank].groups[name];
        group.instance = std::to_string(rank & ~stride);
        const std::int64_t earlier = group.marks.empty() ? 0 : group.marks.back().waited_here;
        group.marks.push_back(
            {step, now[rank] + (rank * kMs * 3'600'000), earlier + wait, waited[rank] += wait});
      }
    }
  }
  std::vector<std::pair<int, double>> found;
  for (const auto& each : detail::find_stragglers(reports, [](int /*rank*/) { return ""; }))
    found.emplace_back(each.rank, each.late_ms);
  return found;
}

TEST(Stragglers, AreThoseThatAreLateAgainAndAgainByTheirOwnFault) {
  using Found = std::vector<std::pair<int, double>>;
  EXPECT_EQ(stragglers_of([](int rank, int) { return rank == 3 ? 30 : 10; }), (Found{{3, 20}}));
  EXPECT_EQ(stragglers_of([](int rank, int step) { return rank == 0 && step % 3 == 0 ? 60 : 10; }),
            (Found{{0, 50}}));
  EXPECT_EQ(stragglers_of([](int rank, int step) { return rank == 1 && step == 9 ? 9000 : 10; }),
            Found());
  EXPECT_EQ(stragglers_of([](int rank, int step) { return (rank + step) % 4 == 0 ? 30 : 10; }),
            Found());
  EXPECT_EQ(stragglers_of([](int rank, int) { return rank == 2 ? 103 : 100; }), Found());
}

}  // namespace
}  // namespace rankmesh::test
