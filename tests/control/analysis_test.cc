#include "rankmesh/comm/runtime/verdict/analysis.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace rankmesh::test {
namespace {

using OpenCall = detail::RankStatus::OpenCall;

TEST(Analysis, ARingInWhichAllHaveSentIsFollowedToItsDeadRank) {
  constexpr int kWorld = 4;
  detail::JobStatus job{.dead = {GlobalRank(0)}};
  for (int rank = 1; rank < kWorld; ++rank) {
    const OpenCall receive{.id = 1,
                           .kind = OpenCall::Kind::kTransfer,
                           .group = "world",
                           .stream = fmt::format("world from {} 0", rank - 1),
                           .peer_stream = fmt::format("world to {} 0", rank),
                           .sequence = 1,
                           .name = "world recv #1",
                           .others = Ranks::range(rank - 1, 1),
                           .awaited = true};
    job.ranks[GlobalRank(rank)] = {
        .calls = {receive}, .streams = {{fmt::format("world to {} 0", (rank + 1) % kWorld), {1}}}};
  }
  const detail::Verdicts verdicts = detail::analyse(job, detail::describe_plainly);
  for (int rank = 1; rank < kWorld; ++rank) {
    const Verdict& verdict = verdicts.at(GlobalRank(rank)).at(1);
    EXPECT_THAT(verdict.culprits, testing::ElementsAre(GlobalRank(0))) << verdict.text;
  }
}

}  // namespace
}  // namespace rankmesh::test
