// What operations ask of a backend: how many rounds, and on whose memory.

#include <map>

#include "rankmesh/comm/ops/objects.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

namespace ops = detail::ops;
using detail::Primitive;

/// Rank 0 of two, whose peer sends what it sends.
class MirrorWire final : public detail::Wire {
 public:
  const detail::GroupInfo& group() const override { return info; }
  bool checking() const override { return false; }
  void then(std::function<void()> step) override {
    ++steps;
    step();
  }
  void run(Primitive primitive) override {
    if (primitive.kind == Primitive::Kind::kAllGather)
      primitive.output.view({2, -1}).copy_(primitive.input.clone());
    if (primitive.kind == Primitive::Kind::kAllToAll &&
        primitive.input.numel() == primitive.output.numel())
      primitive.output.copy_(primitive.input);
    rounds.push_back(std::move(primitive));
  }

  detail::GroupInfo info{"tp", Ranks::range(0, 2)};
  std::vector<Primitive> rounds;
  int steps = 0;
};

MirrorWire after(const std::function<detail::Task(const detail::GroupInfo&)>& make) {
  MirrorWire wire;
  make(wire.info).algorithm(wire);
  return wire;
}

TEST(Wire, FitTensorsReachTheBackendWithoutACopy) {
  const at::Tensor x = values_of(0, {4, 3});
  const auto expect_direct = [](const MirrorWire& wire, const at::Tensor& input,
                                const at::Tensor& output) {
    ASSERT_EQ(wire.rounds.size(), 1);
    EXPECT_EQ(wire.rounds[0].input.data_ptr(), input.data_ptr());
    EXPECT_EQ(wire.rounds[0].output.data_ptr(), output.data_ptr());
    EXPECT_EQ(wire.steps, 0);
  };
  const at::Tensor twice = at::empty({8, 3});
  const at::Tensor half = at::empty({2, 3});
  const at::Tensor equal = at::empty({4, 3});
  expect_direct(after([&](const auto& group) { return ops::all_reduce(group, x, {}); }), x, x);
  expect_direct(after([&](const auto& group) { return ops::broadcast(group, x, 1, {}); }), x, x);
  expect_direct(after([&](const auto& group) { return ops::all_gather(group, x, {.out = twice}); }),
                x, twice);
  expect_direct(
      after([&](const auto& group) { return ops::reduce_scatter(group, x, {.out = half}); }), x,
      half);
  expect_direct(after([&](const auto& group) { return ops::all_to_all(group, x, {.out = equal}); }),
                x, equal);
}

TEST(Wire, SizesTravelOnlyWhenTheyAreNotGiven) {
  const at::Tensor x = values_of(0, {4});
  EXPECT_EQ(after([&](const auto& group) { return ops::all_gather_v(group, x, {}); }).rounds.size(),
            2);
  EXPECT_EQ(after([&](const auto& group) {
              return ops::all_gather_v(group, x, {.shapes = {{4}, {4}}});
            }).rounds.size(),
            1);
  EXPECT_EQ(after([&](const auto& group) {
              return ops::all_reduce_fused(group, Tensors(100, x), {});
            }).rounds.size(),
            1);
}

TEST(Wire, ASmallObjectTakesOneRound) {
  using enum detail::ObjectOperation;
  const auto rounds = [](detail::ObjectOperation operation, const Value& value, int peer) {
    return after([&](const auto& group) { return ops::object(group, operation, value, peer, {}); })
        .rounds.size();
  };
  const Value small = to_value(std::map<std::string, int>{{"step", 7}, {"tokens", 4096}});
  EXPECT_EQ(rounds(kAllGather, small, 0), 1);
  EXPECT_EQ(rounds(kBroadcast, small, 0), 1);
  EXPECT_EQ(rounds(kGather, small, 1), 1);
  EXPECT_EQ(rounds(kScatter, to_value(std::vector{small, small}), 0), 1);
  EXPECT_EQ(rounds(kSend, small, 1), 1);
  EXPECT_EQ(rounds(kAllGather, to_value(std::string(10'000, 'x')), 0), 2);
}

}  // namespace
}  // namespace rankmesh::test
