// Each test gives an example the names that it uses, includes it, and checks what it has done.

#include <filesystem>
#include <fstream>

#include <gmock/gmock.h>

#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

class Manual : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::current_path(testing::TempDir());
    std::ofstream("mesh.yaml") << "{mesh: {tp: 2, pp: 2}, runtime: {device: cpu}}";
  }

  static void on_two_nodes(const std::function<void(ProcessGroupCollection&)>& body) {
    with_thread_ranks("world_size: 4", body, {"a", "a", "b", "b"});
  }
};

TEST_F(Manual, Readme) {
  on_processes(4, [](int /*rank*/) {
    const at::Tensor x = at::ones({2, 3});
    const int batch_length = 7;
#include "rankmesh/tests/manual/readme_1.h"
    EXPECT_TRUE(same(x, at::full({2, 3}, 2.0)));
    EXPECT_THAT(lengths, testing::ElementsAre(7));
  });
}

TEST_F(Manual, Hierarchy) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const at::Tensor gradients = at::ones({5});
#include "rankmesh/tests/manual/collectives_1.h"
    EXPECT_TRUE(same(gradients, at::full({5}, 4.0)));
  });
}

TEST_F(Manual, RemoteCalls) {
  on_two_nodes([](const ProcessGroupCollection& pgs) {
    const at::Tensor x = at::ones({2});
    std::vector<float> used;
    const auto use = [&](const at::Tensor& score) { used.push_back(score.item<float>()); };
#include "rankmesh/tests/manual/remote-calls_1.h"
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
#include "rankmesh/tests/manual/remote-calls_2.h"
    EXPECT_EQ(score(at::ones({2})).item<float>(), 2);
    EXPECT_EQ(step(10), peers.ranks()[0].value() + 10);
    pgs.world().barrier();
  });
}

TEST_F(Manual, Resharding) {
  with_thread_ranks("world_size: 2", [](const ProcessGroupCollection& pgs) {
    const Group group = pgs.world();
    const at::Tensor rows = at::full({2048, 1024}, group.rank(), at::kFloat);
    if (group.rank() == 0)
      return group.plan_reshard({{"w", Shard(rows, {4096, 1024}, {0, 0})}}, {}).run();
    const at::Tensor whole = at::full({4096, 1024}, -1.0);
#include "rankmesh/tests/manual/resharding_1.h"
    EXPECT_TRUE(same(whole, at::cat({at::zeros_like(rows), rows})));
  });
}

TEST_F(Manual, Plan) {
#include "rankmesh/tests/manual/spec_1.h"
  EXPECT_EQ(members.value().size(), 256);
  EXPECT_EQ(stage, 0);
  EXPECT_EQ(other, GlobalRank(1 + 512));
  EXPECT_EQ(next, GlobalRank(37 + 512));
}

}  // namespace
}  // namespace rankmesh::test
