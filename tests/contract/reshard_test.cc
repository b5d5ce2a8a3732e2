#include "rankmesh/tests/contract/contract.h"
#include "rankmesh/tests/support/layouts.h"

namespace rankmesh::test {
namespace {

at::Tensor part_of(at::Tensor whole, const Box& box) {
  for (int dim = 0; dim < box.dims(); ++dim) whole = whole.slice(dim, box.begin[dim], box.end[dim]);
  return whole;
}

/// This member's sources and targets of some tensors. All members add the same ones.
class Move {
 public:
  Move(Group group, std::mt19937& random) : group_(std::move(group)), random_(random) {}

  void add(const Shape& shape, at::ScalarType from, at::ScalarType to) {
    const std::string name = "tensor " + std::to_string(++tensors_);
    for (const bool is_target : {false, true}) {
      for (const auto& [box, owner] : random_layout(random_, shape, group_.size())) {
        const int layout = static_cast<int>(random_() % kLayouts);
        const at::Device device = random_() % 8 == 0 ? at::kCPU : group_.device();
        if (owner != group_.rank()) continue;
        const LaidOut memory(values_of(50, box.sizes(), is_target ? to : from), layout, device);
        (is_target ? targets : sources)
            .emplace(name, Shard(memory.view, shape, {box.begin.begin(), box.begin.end()}));
        shards_.push_back({memory, box, shape, from, tensors_, is_target});
      }
    }
  }

  /// Gives the sources new values, calls `run`, and expects those in the targets.
  void expect_moved_by(const std::function<void()>& run) {
    step_ += 100;
    const auto values = [&](const Held& shard) {
      return part_of(values_of(step_ + shard.tensor, shard.shape, shard.from), shard.box)
          .to(shard.memory.view.scalar_type());
    };
    for (const Held& shard : shards_) {
      if (!shard.is_target) shard.memory.view.copy_(values(shard));
    }
    run();
    for (const Held& shard : shards_) {
      EXPECT_TRUE(same(shard.memory.view, values(shard))) << "tensor " << shard.tensor;
      EXPECT_TRUE(shard.memory.surroundings_intact());
    }
  }

  Shards sources;
  Shards targets;

 private:
  struct Held {
    LaidOut memory;
    Box box;
    Shape shape;
    at::ScalarType from;
    int tensor;
    bool is_target;
  };

  static at::Tensor values_of(int seed, at::IntArrayRef shape, at::ScalarType dtype) {
    return test::values_of(seed, shape.vec(), dtype);
  }

  Group group_;
  std::mt19937& random_;
  std::vector<Held> shards_;
  int tensors_ = 0;
  int step_ = 0;
};

TEST(Reshard, AnyLayoutBecomesAnyOtherAgainAndAgain) {
  for_each_group([](const Group& group, std::mt19937& random) {
    for (const std::int64_t buffer_bytes : {1 << 28, 2048}) {
      Move move(group, random);
      for (const at::ScalarType dtype : all_dtypes()) move.add(random_shape(random), dtype, dtype);
      move.add({17, 9}, at::kFloat, at::kBFloat16);
      move.add({9, 17}, at::kHalf, at::kDouble);
      move.add({5, 6, 7}, at::kBFloat16, at::kHalf);
      move.add({33}, at::kInt, at::kComplexFloat);
      const ReshardPlan plan = group.plan_reshard(move.sources, move.targets, {buffer_bytes});
      move.expect_moved_by([&] { plan.run(); });
      move.expect_moved_by([&] { plan.run_async().wait(); });
      const at::Tensor balance = at::full({}, plan.bytes_sent() - plan.bytes_received(), at::kLong);
      group.all_reduce(balance);
      EXPECT_EQ(balance.item<int>(), 0);
    }
  });
}

TEST(Reshard, LargePiecesTakeSeveralRounds) {
  for_each_group([](const Group& group, std::mt19937& random) {
    Move move(group, random);
    move.add({700, 1100}, at::kFloat, at::kFloat);
    move.add({3, 500, 400}, at::kDouble, at::kFloat);
    move.add({600'001}, at::kInt, at::kInt);
    move.add({3}, at::kByte, at::kByte);
    const ReshardPlan plan = group.plan_reshard(move.sources, move.targets, {8 << 20});
    move.expect_moved_by([&] { plan.run(); });
  });
}

TEST(Reshard, ItKeepsItsPlaceAmongOtherCallsWithTheChecksOn) {
  for_each_checked_group([](const Group& group, std::mt19937& random) {
    Move move(group, random);
    move.add({40, 30}, at::kFloat, at::kFloat);
    const ReshardPlan plan = group.plan_reshard(move.sources, move.targets, {4096});
    move.expect_moved_by([&] {
      const at::Tensor total = mine(group, {3});
      const auto before = group.all_reduce_async(total);
      const auto moving = plan.run_async();
      EXPECT_TRUE(same(group.ring_shift(mine(group, {2})), values_of(group.prev(), {2})));
      moving.wait();
      before.wait();
      EXPECT_TRUE(same(total, total_of(group, {3})));
    });
  });
}

TEST(Reshard, AShardMayAlreadyBeInItsPlaceWithinTheTarget) {
  for_each_group([](const Group& group, std::mt19937&) {
    const Shape shape = {3, 2L * group.size()};
    const at::Tensor whole = at::zeros(shape, group.device());
    const at::Tensor own = whole.narrow(1, 2L * group.rank(), 2).copy_(mine(group, {3, 2}));
    const ReshardPlan plan =
        group.plan_reshard({{"w", Shard(own, shape, {0, 2L * group.rank()})}}, {{"w", whole}});
    plan.run();
    EXPECT_TRUE(same(whole, at::cat(values_of_all(group.size(), {3, 2}), 1)));
    EXPECT_EQ(plan.bytes_copied(), own.nbytes());
    EXPECT_EQ(plan.bytes_received(), whole.nbytes() - own.nbytes());
  });
}

TEST(Reshard, OneMembersMistakeIsTheSameErrorOnAllAndNothingIsWritten) {
  for_each_group([](const Group& group, std::mt19937&) {
    const bool is_last = group.next() == 0;
    const std::string last = "rank " + std::to_string(group.ranks()[group.size() - 1].value());
    const at::Tensor target = at::zeros({4}, group.device());
    const auto refused = [&](const std::function<void()>& call, const std::string& phrase) {
      std::string message;
      try {
        call();
      } catch (const MismatchError& error) {
        message = error.what();
      }
      EXPECT_THAT(message, testing::HasSubstr("\"w\" on " + last));
      EXPECT_THAT(message, testing::HasSubstr(phrase));
      EXPECT_THAT(group.all_gather_object(message), testing::Each(message));
      EXPECT_TRUE(same(target, at::zeros({4})));
    };
    const at::Tensor values = values_of(0, {4}).to(group.device());
    const auto plan_with = [&](const Shard& lasts) {
      return group.plan_reshard({{"w", Shard(values.slice(0, 0, 3), {4}, {0})}, {"v", values}},
                                is_last ? Shards{{"w", lasts}} : Shards{{"v", target}});
    };
    refused([&] { plan_with(target); }, "needs [3:4] of [4]");
    refused([&] { plan_with(target.view({2, 2})); }, "is float32[2, 2], but it is float32[4]");
    refused([&] { plan_with(Shard(target, {4}, {1})); }, "does not fit");

    const at::Tensor resized = at::zeros({3}, group.device());
    const ReshardPlan plan = plan_with(Shard(resized, {4}, {0}));
    resized.resize_({2});
    refused([&] { plan.run(); }, "was [0:3] of float32[4] at planning, and is [0:2]");
    refused([&] { plan.run_async().wait(); }, "plan again");
    resized.set_(at::zeros({3}, group.device()));
    plan.run();
    EXPECT_TRUE(is_last ? same(resized, values.slice(0, 0, 3)) : same(target, values));
  });
}

TEST(Reshard, SourcesThatShouldBeEqualAreComparedBeforeAnythingIsWritten) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor values = values_of(0, {300, 70});
    const at::Tensor other = values.to(group.device(), at::kFloat, false, /*copy=*/true);
    if (group.next() == 0) other[299][69].add_(1);
    const at::Tensor target = at::zeros({300, 70}, group.device());
    // A matcher would make the call again to explain a failure, on some members only.
    const auto refusal = [](const std::function<void()>& call) -> std::string {
      try {
        call();
      } catch (const MismatchError& error) {
        return error.what();
      }
      return "";
    };
    const ReshardPlan overlapping =
        group.plan_reshard({{"w", values}, {"w", other}, {"x", other}}, {{"w", target}});
    EXPECT_THAT(refusal([&] { overlapping.run(); }),
                testing::HasSubstr("its sources overlap in [0:300, 0:70]"));
    EXPECT_THAT(overlapping.unused_sources(), testing::ElementsAre("x"));

    const Shards untied = group.next() == 0 ? Shards{{"v", values}, {"w", other}} : Shards();
    const ReshardPlan tied = group.plan_reshard(untied, {{"v", target}, {"w", target}});
    EXPECT_THAT(refusal([&] { tied.run_async().wait(); }),
                testing::HasSubstr("is tied to the target"));
    const auto plan_strictly = [&] {
      std::ignore = group.plan_reshard(untied, {{"v", target}}, {.strict = true});
    };
    EXPECT_THAT(refusal(plan_strictly), testing::HasSubstr("the plan is strict"));
    EXPECT_TRUE(same(target, at::zeros({300, 70})));

    other.copy_(values);
    overlapping.run();
    EXPECT_TRUE(same(target, values));
  });
}

}  // namespace
}  // namespace rankmesh::test
