// The examples of README.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, Readme) {
  on_processes(4, [](int /*rank*/) {
    const at::Tensor x = at::ones({2, 3});
    const int batch_length = 7;
#include "rankmesh/tests/manual/readme_1.h"
    EXPECT_TRUE(same(x, at::full({2, 3}, 2.0)));
    EXPECT_THAT(lengths, testing::ElementsAre(7));
  });
}

}  // namespace
}  // namespace rankmesh::test
