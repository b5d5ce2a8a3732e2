// The examples of docs/remote-calls.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, RemoteCalls) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const at::Tensor x = at::ones({2});
    std::vector<float> used;
    const auto use = [&](const at::Tensor& score) { used.push_back(score.item<float>()); };
#include "rankmesh/tests/manual/remote_calls_1.h"
    use(s);
    use(later.wait());
    EXPECT_THAT(used, testing::ElementsAre(6, 6, 6, 6));
  });
}

TEST_F(Manual, Remote) {
  struct Model {
    [[nodiscard]] int step(int by) const { return rank + by; }
    int rank;
  };
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const Group peers = pgs.cross_node();
    Model model{pgs.rank().value()};
#include "rankmesh/tests/manual/remote_calls_2.h"
    EXPECT_EQ(score(at::ones({2})).item<float>(), 2);
    EXPECT_EQ(step(10), peers.ranks()[0].value() + 10);
    pgs.world().barrier();
  });
}

}  // namespace
}  // namespace rankmesh::test
