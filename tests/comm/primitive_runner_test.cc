// Tests what operations ask of a backend: how many rounds they take, and whose memory they pass.

#include <map>

#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

namespace ops = detail::ops;
using detail::Primitive;

/// The primitives of rank 0 of two, whose peer sends what it sends.
std::vector<Primitive> rounds_of(
    const std::function<detail::Task(const detail::GroupInfo&)>& make) {
  std::vector<Primitive> rounds;
  const auto mirror = [&](Primitive& primitive) {
    if (primitive.kind == Primitive::Kind::kAllGather)
      primitive.output.view({2, -1}).copy_(primitive.input.clone());
    if (primitive.kind == Primitive::Kind::kAllToAll &&
        primitive.input.numel() == primitive.output.numel())
      primitive.output.copy_(primitive.input);
    rounds.push_back(primitive);
  };
  const detail::GroupInfo group{"tp", Ranks::range(0, 2)};
  detail::PrimitiveRunner runner(group, mirror);
  make(group).algorithm(runner);
  return rounds;
}

TEST(PrimitiveRunner, FitTensorsReachTheBackendWithoutACopy) {
  const at::Tensor x = values_of(0, {4, 3});
  const auto expect_direct = [](const std::vector<Primitive>& rounds, const at::Tensor& input,
                                const at::Tensor& output) {
    ASSERT_EQ(rounds.size(), 1);
    EXPECT_EQ(rounds[0].input.data_ptr(), input.data_ptr());
    EXPECT_EQ(rounds[0].output.data_ptr(), output.data_ptr());
  };
  const at::Tensor twice = at::empty({8, 3});
  const at::Tensor half = at::empty({2, 3});
  const at::Tensor equal = at::empty({4, 3});
  expect_direct(rounds_of([&](const auto& group) { return ops::all_reduce(group, x, {}); }), x, x);
  expect_direct(rounds_of([&](const auto& group) { return ops::broadcast(group, x, 1, {}); }), x,
                x);
  expect_direct(
      rounds_of([&](const auto& group) { return ops::all_gather(group, x, {.out = twice}); }), x,
      twice);
  expect_direct(
      rounds_of([&](const auto& group) { return ops::reduce_scatter(group, x, {.out = half}); }), x,
      half);
  expect_direct(
      rounds_of([&](const auto& group) { return ops::all_to_all(group, x, {.out = equal}); }), x,
      equal);
}

TEST(PrimitiveRunner, SizesTravelOnlyWhenTheyAreNotGiven) {
  const at::Tensor x = values_of(0, {4});
  EXPECT_EQ(rounds_of([&](const auto& group) { return ops::all_gather_v(group, x, {}); }).size(),
            2);
  EXPECT_EQ(rounds_of([&](const auto& group) {
              return ops::all_gather_v(group, x, {.shapes = {{4}, {4}}});
            }).size(),
            1);
  EXPECT_EQ(rounds_of([&](const auto& group) {
              return ops::all_reduce_fused(group, Tensors(100, x), {});
            }).size(),
            1);
}

TEST(PrimitiveRunner, ASmallObjectTakesOneRound) {
  using enum detail::Operation;
  const auto rounds = [](detail::Operation operation, const Value& value, int peer) {
    return rounds_of(
               [&](const auto& group) { return ops::object(group, operation, value, peer, {}); })
        .size();
  };
  const Value small = to_value(std::map<std::string, int>{{"step", 7}, {"tokens", 4096}});
  EXPECT_EQ(rounds(kAllGatherObject, small, 0), 1);
  EXPECT_EQ(rounds(kBroadcastObject, small, 0), 1);
  EXPECT_EQ(rounds(kGatherObject, small, 1), 1);
  EXPECT_EQ(rounds(kScatterObject, to_value(std::vector{small, small}), 0), 1);
  EXPECT_EQ(rounds(kSendObject, small, 1), 1);
  EXPECT_EQ(rounds(kAllGatherObject, to_value(std::string(10'000, 'x')), 0), 2);
}

}  // namespace
}  // namespace rankmesh::test
