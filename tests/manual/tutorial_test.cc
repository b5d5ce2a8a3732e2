// The examples of docs/tutorial.md.

#include <cstdio>
#include <cstdlib>
#include <numeric>

#include <ATen/ATen.h>

#include "rankmesh/comm/autograd.h"
#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

// In a namespace, the program's main() is an ordinary function.
namespace tutorial {
#include "rankmesh/tests/manual/tutorial_1.h"
}  // namespace tutorial

TEST_F(Manual, TutorialGivesTheLossesOfThePythonProgram) {
  std::ofstream("mesh.yaml") << "{mesh: {tp: 2, dp: 2}, runtime: {device: cpu}}";
  on_processes(4, [](int rank) {
    testing::internal::CaptureStdout();
    const int status = tutorial::main();
    const std::string output = testing::internal::GetCapturedStdout();
    EXPECT_EQ(status, 0);
    if (rank > 0) return;
    EXPECT_THAT(output, testing::HasSubstr("step 0: loss 0.91"));
    EXPECT_THAT(output, testing::HasSubstr("step 200: loss 0.08"));
  });
}

}  // namespace
}  // namespace rankmesh::test
