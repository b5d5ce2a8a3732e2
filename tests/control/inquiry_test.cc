#include "rankmesh/comm/runtime/verdict/inquiry.h"

#include <cmath>
#include <deque>
#include <latch>
#include <set>

#include "rankmesh/tests/control/endpoints.h"

namespace rankmesh::test {
namespace {

/// The most that any one rank did, in a round.
struct Effort {
  std::int64_t messages = 0;
  std::int64_t connections = 0;
};

/// Every rank but those that are `frozen` or `dead` has timed out in one barrier, and asks why.
Effort ask_why(int world, const std::set<int>& frozen, const std::set<int>& dead = {}) {
  // Others do a slow rank's work, and these ranks are slow in proportion: they share a few cores.
  const Endpoints job(world, "", std::max(detail::silence_limit_for(world, 10min), world * 30ms));
  const detail::RankStatus status{.calls = {{.id = 1,
                                             .group = "world",
                                             .stream = "world",
                                             .peer_stream = "world",
                                             .sequence = 1,
                                             .name = "world barrier #1",
                                             .others = Ranks::range(0, world),
                                             .awaited = true}}};
  std::atomic<int> reports = 0;
  const auto own_status = [&] { return ++reports, status; };
  std::deque<detail::Inquiry> inquiries;
  for (int rank = 0; rank < world; ++rank) {
    inquiries.emplace_back(
        job[rank], detail::Inquiry::Context{
                       detail::describe_plainly, {}, own_status, [](int) { return std::nullopt; }});
    if (!frozen.contains(rank)) job[rank]->start();
    if (dead.contains(rank)) job[rank]->stop();
  }
  const std::set<int>& blamed = dead.empty() ? frozen : dead;
  std::latch ready(world);
  job.on_each([&](int rank) {
    ready.arrive_and_wait();
    if (frozen.contains(rank) || dead.contains(rank)) return;
    const Verdict verdict = inquiries[rank].investigate(1);
    EXPECT_EQ(verdict.cause, Verdict::Cause::kDeadOrFrozen) << verdict.text;
    EXPECT_EQ(verdict.culprits, std::vector<GlobalRank>(blamed.begin(), blamed.end()));
  });
  job.stop();

  const int rounds = (reports + world - 1) / world;
  // Where all who should coordinate are dead, each survivor may take a round of its own.
  EXPECT_LE(rounds, dead.empty() ? 4 : world - std::ssize(dead));
  Effort effort;
  for (int rank = 0; rank < world; ++rank) {
    effort.messages = std::max(effort.messages, job[rank]->traffic().messages / rounds);
    effort.connections = std::max(effort.connections, job[rank]->traffic().connections / rounds);
  }
  std::cout << world << " ranks: at most " << effort.messages << " messages and "
            << effort.connections << " connections a rank\n";
  return effort;
}

/// A child of the root, a grandchild, and the last rank.
std::set<int> some_of(int world) {
  const auto children = detail::Subtree{0, world}.children();
  return {children[2].root, children[5].root + 1, world - 1};
}

TEST(Inquiry, NoRanksEffortGrowsFasterThanTheLogarithmOfTheWorld) {
  for (const int world : {32, 128, 512}) {
    const Effort effort = ask_why(world, some_of(world));
    EXPECT_LE(effort.messages, 32 * std::log2(world));
    EXPECT_LE(effort.connections, 16 * std::log2(world));
  }
}

TEST(Inquiry, GoesAroundAFrozenCoordinatorAndTheRestOfItsNode) {
  EXPECT_LT(ask_why(512, {0, 1, 2, 3, 4, 5, 6, 7}).connections, 512 / 2);
}

TEST(Inquiry, GoesOnWithoutAnyOfThoseWhoShouldCoordinate) {
  ask_why(12, {}, {0, 1, 2, 3, 4});
}

TEST(Inquiry, DoesNotGoOnAskingAboutACallThatHasEnded) {
  const Endpoints job(1);
  std::atomic<int> rounds = 0;
  const auto own_status = [&] { return ++rounds, detail::RankStatus(); };
  detail::Inquiry inquiry(job[0], {detail::describe_plainly, {}, own_status});
  job.start();
  EXPECT_THAT(inquiry.investigate(1).text, testing::HasSubstr("the call had ended"));
  job.stop();
  EXPECT_EQ(rounds, 3);
}

TEST(Inquiry, TheSilenceLimitGrowsWithTheJobAndItsTimeout) {
  EXPECT_EQ(detail::silence_limit_for(4, 60s), 1600ms);
  EXPECT_EQ(detail::silence_limit_for(4, 10min), 2500ms);
  EXPECT_EQ(detail::silence_limit_for(16'384, 10h), 4s);
}

}  // namespace
}  // namespace rankmesh::test
