// The protocol alone, on a network whose processes die and whose links fail between any two
// messages.

#include "rankmesh/groups/recovery/proposer.h"

#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/tests/support/matchers.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using detail::RankAssignment;

class SimulatedJob {
 public:
  /// Runs before each message, with its sender, and may change the network.
  using Mischief = std::function<void(int sender)>;

  SimulatedJob(int world, int spares)
      : config_{parse_spec(fmt::format("runtime: {{spares: {}}}", spares)),
                Placement::blocks(world + spares, world + spares),
                RankAssignment::first(world, world + spares)} {
    for (int process = 0; process < world + spares; ++process)
      acceptors_.emplace_back(process, config_.first, [] {});
  }

  /// Every rank that is not dead regroups, and gets an assignment or an error.
  std::map<int, std::variant<RankAssignment, std::string>> regroup(
      const Mischief& mischief = nullptr) {
    std::map<int, std::variant<RankAssignment, std::string>> outcomes;
    std::vector<int> ranks = config_.first.processes();
    std::erase_if(ranks, [&](int rank) { return dead.contains(rank) || resting.contains(rank); });
    for (const int rank : ranks) outcomes[rank];
    std::vector<std::jthread> threads;
    for (const int rank : ranks) {
      threads.emplace_back([&, rank, &outcome = outcomes.at(rank)] {
        const detail::PaxosNetwork network{
            .ask = std::bind_front(&SimulatedJob::ask, this, mischief, rank),
            .silence_limit = silence_limit,
            .ask_who_ended = std::bind_front(&SimulatedJob::who_ended, this, rank)};
        try {
          outcome = detail::Proposer(config_, acceptors_[rank], network)
                        .decide({.timeout = timeout, .is_urgent = true});
        } catch (const Error& error) {
          outcome = error.what();
        }
      });
    }
    threads.clear();
    return outcomes;
  }

  detail::Vote tell(int process, detail::PaxosMessage::Kind kind, detail::Ballot ballot) {
    return acceptors_[process].answer({kind, config_.first, ballot});
  }

  std::set<int> dead;
  std::set<int> cut_off;  ///< they reach only one another
  std::set<int> resting;  ///< they do not call regroup
  detail::PeerState across_the_cut = detail::PeerState::kUnreachable;
  Duration silence_limit = 20ms;
  Duration timeout = 100ms;
  Duration first_lag = 0ms;  ///< before each proposer's first message reaches anyone
  std::set<int> proposers;

 private:
  detail::VoteTally ask(const Mischief& mischief, int sender, const std::set<int>& processes,
                        const detail::PaxosMessage& message) {
    if (message.kind == detail::PaxosMessage::Kind::kPrepare && is_new_proposer(sender))
      std::this_thread::sleep_for(first_lag);
    detail::VoteTally tally;
    for (const int process : processes) {
      std::this_thread::yield();
      const std::scoped_lock lock(mutex_);
      if (mischief) mischief(sender);
      if (dead.contains(sender)) throw Error("dead");
      if (cut_off.contains(sender) != cut_off.contains(process)) {
        tally.absent[process] = across_the_cut;
      } else if (dead.contains(process)) {
        tally.absent[process] = detail::PeerState::kEnded;
      } else {
        tally.votes[process] = acceptors_[process].answer(message);
      }
    }
    return tally;
  }

  std::map<int, detail::VoteRecord> who_ended(int sender, const std::set<int>& /*witnesses*/) {
    const std::scoped_lock lock(mutex_);
    std::map<int, detail::VoteRecord> records;
    for (const int process : dead) {
      if (cut_off.contains(sender) == cut_off.contains(process))
        records[process] = acceptors_[process].record();
    }
    return records;
  }

  bool is_new_proposer(int process) {
    const std::scoped_lock lock(mutex_);
    return proposers.insert(process).second;
  }

  detail::JobConfig config_;
  std::deque<detail::Acceptor> acceptors_;
  std::mutex mutex_;
};

TEST(Proposer, OfTwoEqualHalvesThatWithTheLowestProcessGoesOn) {
  SimulatedJob job(4, 4);
  job.cut_off = {1, 3, 6, 7};
  const auto outcomes = job.regroup();
  for (const int rank : {0, 2})
    EXPECT_THAT(std::get<RankAssignment>(outcomes.at(rank)).processes(),
                testing::ElementsAre(0, 4, 2, 5));
  for (const int rank : {1, 3}) {
    EXPECT_THAT(std::get<std::string>(outcomes.at(rank)),
                testing::AllOf(testing::HasSubstr("only 4 of its 8 processes answer"),
                               testing::HasSubstr("ranks [0, 2] cannot be reached")));
  }
}

TEST(Proposer, AMinorityGoesOnIfAllOthersHaveSurelyEnded) {
  SimulatedJob job(2, 4);
  job.dead = {0, 2, 3, 4};
  EXPECT_THAT(std::get<RankAssignment>(job.regroup().at(1)).processes(),
              testing::ElementsAre(5, 1));
}

TEST(Proposer, ARefusedConnectionIsNoProof) {
  SimulatedJob job(3, 2);
  job.cut_off = {0};
  job.across_the_cut = detail::PeerState::kEnded;
  const auto outcomes = job.regroup();
  EXPECT_THAT(std::get<std::string>(outcomes.at(0)),
              testing::AllOf(testing::HasSubstr("may be going on without them"),
                             testing::HasSubstr("ranks [1, 2] cannot be reached")));
  EXPECT_THAT(std::get<RankAssignment>(outcomes.at(1)).processes(), testing::ElementsAre(3, 1, 2));
}

TEST(Proposer, AMinorityDoesNotGoOnIfThoseWhoEndedHadDecidedWithoutIt) {
  SimulatedJob job(3, 6);
  job.cut_off = job.resting = {2, 6, 7, 8};
  EXPECT_EQ(std::get<RankAssignment>(job.regroup().at(0)).generation, 1);

  job.cut_off = job.resting = {};
  job.dead = {0, 1, 3, 4, 5};
  job.timeout = 1h;  // which is not waited for
  EXPECT_THAT(std::get<std::string>(job.regroup().at(2)),
              testing::HasSubstr("voted without them before they ended"));
}

// Its request to accept may still be on its way, and must then be refused.
TEST(Proposer, AMinorityOutbidsAProposerThatHasEnded) {
  using Kind = detail::PaxosMessage::Kind;
  const detail::Ballot last{.round = 7, .proposer = 0};
  SimulatedJob job(2, 3);
  job.dead = {0, 2, 3};
  for (const int process : job.dead) job.tell(process, Kind::kPrepare, last);
  int highest_round = 0;
  const auto outcomes = job.regroup([&](int /*sender*/) {
    highest_round = std::max(highest_round, job.tell(1, Kind::kQuery, {}).promised.round);
  });
  EXPECT_THAT(std::get<RankAssignment>(outcomes.at(1)).processes(), testing::ElementsAre(4, 1));
  EXPECT_GT(highest_round, last.round);
}

// Each proposer asks everyone, so many of them would make a slow network slower still.
TEST(Proposer, ASlowProposerDoesNotMakeEveryRankPropose) {
  SimulatedJob job(128, 0);
  job.silence_limit = 1s;
  job.timeout = 1min;
  job.first_lag = 500ms;
  for (const auto& [rank, outcome] : job.regroup())
    EXPECT_EQ(std::get<RankAssignment>(outcome).generation, 1) << rank;
  // 16, and any that came before the rank that it would have followed.
  EXPECT_LT(job.proposers.size(), 64);
}

TEST(Proposer, AHighRankLeadsIfThoseThatItWouldFollowAreDead) {
  SimulatedJob job(40, 16);
  job.timeout = 1min;
  for (int rank = 0; rank < 16; ++rank) job.dead.insert(rank);
  for (const auto& [rank, outcome] : job.regroup())
    EXPECT_EQ(std::get<RankAssignment>(outcome).processes().front(), 40) << rank;
}

TEST(Proposer, NoTwoProcessesGetDifferentAssignments) {
  int decided = 0;
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    SimulatedJob job(5, 4);
    if (seed % 2 == 0) job.across_the_cut = detail::PeerState::kEnded;
    int events = 4;
    const auto outcomes = job.regroup([&](int sender) {
      if (random() % 12 != 0 || events-- <= 0) return;
      if (random() % 3 == 0) return void(job.dead.insert(sender));
      job.cut_off.clear();
      for (int process = 0; process < 9; ++process) {
        if (random() % 2 == 0) job.cut_off.insert(process);
      }
    });
    std::set<std::vector<int>> assignments;
    for (const auto& [rank, outcome] : outcomes) {
      const RankAssignment* assignment = std::get_if<RankAssignment>(&outcome);
      if (assignment != nullptr && assignment->serial == 1)
        assignments.insert(assignment->processes());
    }
    EXPECT_LE(assignments.size(), 1) << fmt::format("seed {}: {}", seed, assignments);
    decided += static_cast<int>(assignments.size());
  }
  EXPECT_GT(decided, 100);
}

}  // namespace
}  // namespace rankmesh::test
