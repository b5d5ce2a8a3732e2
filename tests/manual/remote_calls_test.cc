// The examples of docs/remote-calls.md.

#include "rankmesh/tests/manual/fixture.h"

namespace rankmesh::test {
namespace {

TEST_F(Manual, RemoteCalls) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const at::Tensor x = at::ones({2});
    std::vector<float> used;
    const auto use = [&](const at::Tensor& result) { used.push_back(result.item<float>()); };
#include "rankmesh/tests/manual/remote_calls_1.h"
    use(score);
    use(later.wait());
    EXPECT_THAT(used, testing::ElementsAre(6, 6, 6, 6));
  });
}

TEST_F(Manual, Remote) {
  struct Model {
    [[nodiscard]] at::Tensor step(const at::Tensor& x) const { return x + rank; }
    int rank;
  };
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const at::Tensor x = at::ones({2});
    Model model{pgs.rank().value()};
#include "rankmesh/tests/manual/remote_calls_2.h"
    EXPECT_EQ(total.item<float>(), 2);
    EXPECT_TRUE(same(y, x + peers.ranks()[0].value()));
    pgs.world().barrier();
  });
}

TEST_F(Manual, OrderedFunction) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const Group peers = pgs.cross_node();
    std::vector<int> steps;
    const auto update = [&](int step) { steps.push_back(step); };
#include "rankmesh/tests/manual/remote_calls_3.h"
    auto first = peers.call_async<void>(1 - peers.rank(), "update", 1);
    peers.call<void>(1 - peers.rank(), "update", 2);
    first.wait();
    pgs.close();
    EXPECT_THAT(steps, testing::ElementsAre(1, 2));
  });
}

}  // namespace
}  // namespace rankmesh::test
