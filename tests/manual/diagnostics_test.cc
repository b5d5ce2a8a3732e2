// The examples of docs/diagnostics.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, DiagnosticsVerdict) {
  std::vector<GlobalRank> reported;
  const auto report = [&](const std::vector<GlobalRank>& culprits) { reported = culprits; };
  with_thread_ranks("mesh: {tp: 2}", [&](const ProcessGroupCollection& pgs) {
    const Group group = pgs.tp();
    const at::Tensor x = at::ones({2});
    if (group.rank() == 1) return pgs.close();
#include "rankmesh/tests/manual/diagnostics_1.h"
  });
  EXPECT_THAT(reported, testing::ElementsAre(GlobalRank(1)));
}

TEST_F(Manual, DiagnosticsChecks) {
  with_thread_ranks("mesh: {tp: 2}", [](const ProcessGroupCollection& pgs) {
#include "rankmesh/tests/manual/diagnostics_2.h"
    EXPECT_THROW(pgs.tp().all_reduce(at::zeros({1}) / 0), NanError);
    EXPECT_THROW(pgs.tp().all_reduce(at::ones({1 + pgs.tp().rank()})), MismatchError);
  });
}

TEST_F(Manual, DiagnosticsFlightRecorder) {
  with_thread_ranks("mesh: {tp: 2}", [](const ProcessGroupCollection& pgs) {
    const at::Tensor x = at::ones({2, 3});
#include "rankmesh/tests/manual/diagnostics_3.h"
    EXPECT_TRUE(last.duration.has_value());
    EXPECT_THAT(text, testing::HasSubstr(last.signature));
    EXPECT_THAT(pgs.trace(), testing::IsEmpty());
  });
}

}  // namespace
}  // namespace rankmesh::test
