#include <gmock/gmock.h>

#include "rankmesh/comm/types/trace.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::test {
namespace {

using testing::EndsWith;

std::string dump_with(const Ranks& members) {
  return to_json({TraceEntry{.group = "g", .members = members}});
}

TEST(TraceMembers, ASmallGroupIsSpelledOut) {
  EXPECT_THAT(dump_with(Ranks::range(1, 3, 2)), EndsWith(R"("groups":{"g":[1,3,5]}})"));
}

TEST(TraceMembers, AGroupAlongAxesIsOneBlockInAnyWorld) {
  const Plan plan(parse_spec("mesh: {tp: 8, cp: 2}"), 16384);
  EXPECT_THAT(dump_with(plan.group_of("world", GlobalRank(9)).value()),
              EndsWith(R"([{"first":0,"shape":[16384],"strides":[1]}]}})"));
  EXPECT_THAT(dump_with(plan.group_of("tp_dp", GlobalRank(9)).value()),
              EndsWith(R"([{"first":8,"shape":[8,1024],"strides":[1,16]}]}})"));
}

TEST(TraceMembers, AnIrregularGroupKeepsItsOrder) {
  std::vector<int> members = {900};
  for (int rank = 299; rank >= 200; --rank) members.push_back(rank);
  for (int rank = 0; rank < 70; ++rank) members.push_back(rank);
  EXPECT_THAT(dump_with(Ranks(members)),
              EndsWith(R"([900,{"first":299,"shape":[100],"strides":[-1]},)"
                       R"({"first":0,"shape":[70],"strides":[1]}]}})"));
}

}  // namespace
}  // namespace rankmesh::test
