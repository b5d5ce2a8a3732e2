// What is particular to Gloo. tests/contract/ has the rest.

#include <csignal>
#include <thread>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

void on_gloo_groups_of_each_kind(const std::function<void(const Group&)>& body) {
  // A swap, a star, and a tree with c10d's collectives behind it.
  for (const int ranks : {2, 6, 19}) {
    with_thread_ranks("{world_size: " + std::to_string(ranks) + ", runtime: {cpu_backend: gloo}}",
                      [&](ProcessGroupCollection& pgs) { body(pgs.dp()); });
  }
}

TEST(Gloo, CollectivesAreRightOnBothSidesOfWhatTravelsWithTheHeader) {
  on_gloo_groups_of_each_kind([](const Group& group) {
    const int size = group.size();
    const int rank = group.rank();
    const int root = size - 1;
    constexpr std::int64_t kMost = 16'384;
    for (const std::int64_t n :
         {std::int64_t{0}, std::int64_t{1}, kMost / size, (kMost / size) + 1, kMost, kMost + 1}) {
      SCOPED_TRACE(std::to_string(n) + " elements on " + std::to_string(size));
      const Tensors all = values_of_all(size, {n});
      const at::Tensor total = at::stack(all).sum(0);
      const std::vector<Shape> shapes(size, {n});
      at::Tensor x;
      group.all_reduce(x = all[rank].clone());
      EXPECT_TRUE(same(x, total));
      group.reduce(x = all[rank].clone(), root);
      EXPECT_TRUE(same(x, rank == root ? total : all[rank]));
      group.broadcast(x = all[rank].clone(), root);
      EXPECT_TRUE(same(x, all[root]));
      EXPECT_TRUE(same(group.all_gather(all[rank]), at::cat(all)));
      EXPECT_TRUE(same(group.reduce_scatter(at::cat(all)), all[rank] * size));
      EXPECT_TRUE(
          same(group.gather(all[rank], root, {.shapes = shapes}), rank == root ? all : Tensors()));
      EXPECT_TRUE(
          same(group.scatter(all, root, {.shapes = shapes, .out = at::zeros({n})}), all[rank]));
      EXPECT_TRUE(same(group.all_to_all(all[rank].repeat({size})), at::cat(all)));
    }
  });
}

TEST(Gloo, MinAndMaxKeepTheNanOfAnyMember) {
  on_gloo_groups_of_each_kind([](const Group& group) {
    const int size = group.size();
    for (const auto& [dtype, repeats] : {std::pair(at::kFloat, 1),
                                         {at::kFloat, 5000},
                                         {at::kDouble, 5000},
                                         {at::kBFloat16, 9000}}) {
      // Member i has the NaN in column i, and no member has one in the other columns.
      const at::Tensor values = at::stack(values_of_all(size, {2 * size})).sub(3).to(dtype);
      values.diagonal().fill_(NAN);
      const at::Tensor mine = values[group.rank()].repeat({repeats});
      for (const char* op : {"min", "max"}) {
        const at::Tensor expected =
            (op == std::string("min") ? values.amin(0) : values.amax(0)).repeat({repeats});
        const auto expect_right = [&](const at::Tensor& found, const at::Tensor& right) {
          EXPECT_TRUE(at::allclose(found, right, 0, 0, /*equal_nan=*/true)) << op << " on " << size;
        };
        at::Tensor x;
        group.all_reduce(x = mine.clone(), {.op = op});
        expect_right(x, expected);
        group.reduce(x = mine.clone(), 1, {.op = op});
        expect_right(x, group.rank() == 1 ? expected : mine);
        expect_right(group.reduce_scatter(mine, {.op = op}), expected.chunk(size)[group.rank()]);
      }
    }
  });
}

// The moment of the death is a race, so there are several. The timeout is longer than the limit.
TEST(Gloo, AMemberThatIsKilledWhileGroupsConnectIsNoticed) {
  for (int round = 0; round < 8; ++round) {
    const int victim = 1 + (round % 2);
    const auto body = [&](int rank) {
      ProcessGroupCollection pgs = build("runtime: {device: cpu, cpu_backend: gloo, timeout: 10m}");
      if (rank == victim) signal_after(SIGKILL, std::chrono::microseconds(3000 + (round * 1370)));
      const auto connect_groups = [&] {
        for (int i = 0; i < 1000; ++i) pgs.new_group("g" + std::to_string(i), {0, 1, 2}).barrier();
      };
      EXPECT_THROW(connect_groups(), PeerError);
    };
    on_processes(3, body, victim);
  }
}

// The timeout is longer than the test's limit.
TEST(Gloo, AMemberThatIsKilledInTheMiddleOfAMessageIsNoticed) {
  for (const int sender : {0, 1}) {
    const auto body = [&](int rank) {
      ProcessGroupCollection pgs = build("runtime: {device: cpu, cpu_backend: gloo, timeout: 10m}");
      const Group pair = pgs.world();
      const at::Tensor victim = at::tensor({getpid()});
      pair.broadcast(victim, 1);
      const at::Tensor message = at::full({32 << 20}, rank == sender ? 1 : 0, at::kInt);
      const std::jthread killer([&] {
        if (rank == sender) return;
        while (*static_cast<volatile int*>(message.data_ptr()) == 0) std::this_thread::yield();
        kill(victim.item<int>(), SIGKILL);
      });
      const auto transfer = [&] {
        while (true) pair.broadcast(message, sender);
      };
      EXPECT_THROW(transfer(), PeerError);
    };
    on_processes(2, body, /*victim=*/1);
  }
}

}  // namespace
}  // namespace rankmesh::test
