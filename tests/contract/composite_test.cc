#include "rankmesh/comm/autograd.h"
#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

TEST(Hierarchy, EqualsTheFlatGroupInTheSameOrder) {
  on_every_rank([](const ProcessGroupCollection& pgs) {
    if (!pgs.has("four")) return;
    const Group flat = pgs["four"];
    const Hierarchy hierarchy(pgs.levels("levels"));
    EXPECT_EQ(hierarchy.ranks(), flat.ranks());
    std::mt19937 random(3);
    for (int round = 0; round < 15; ++round) {
      Shape shape = random_shape(random);
      SCOPED_TRACE(testing::Message() << at::IntArrayRef(shape));
      const LaidOut tensor(values_of(flat.rank(), shape), round + flat.rank(), flat.device());
      const std::int64_t dim = shape.empty() ? 0 : round % std::ssize(shape);
      EXPECT_TRUE(same(hierarchy.all_gather(tensor.view, {.dim = dim}),
                       flat.all_gather(tensor.view, {.dim = dim})));
      hierarchy.all_reduce(tensor.view, {.op = round % 2 == 0 ? "sum" : "avg"});
      EXPECT_TRUE(same(tensor.view, total_of(flat, shape) / (round % 2 == 0 ? 1 : 4)));
      EXPECT_TRUE(tensor.surroundings_intact());
      if (shape.empty()) continue;
      shape[dim] *= 4;
      EXPECT_TRUE(same(hierarchy.reduce_scatter(mine(flat, shape), {.op = "max", .dim = dim}),
                       flat.reduce_scatter(mine(flat, shape), {.op = "max", .dim = dim})));
    }
    EXPECT_THAT([&] { hierarchy.reduce_scatter(mine(flat, {6})); },
                Raises<ArgumentError>("cannot share equally"));
  });
}

/// Compares autograd with a central difference along a direction, for a loss that is the sum of
/// the members' own. A tensor that the members replicate counts once, not once for each.
void check_gradient(const Group& group, bool same_input, bool same_output,
                    const std::function<at::Tensor(const at::Tensor&)>& function) {
  const Shape shape = {2L * group.size(), group.size()};
  const auto wave = [&](int seed, bool replicated, const Shape& sizes) {
    return values_of(seed + (replicated ? 0 : group.rank() + 1), sizes, at::kDouble)
        .sin()
        .to(group.device());
  };
  const auto over_members = [&](const at::Tensor& value, bool replicated) {
    const at::Tensor total = value.detach().clone();
    if (!replicated) group.all_reduce(total);
    return total.item<double>();
  };
  const auto loss = [&](const at::Tensor& input) {
    const at::Tensor output = function(input);
    return (output.sin() * wave(20, same_output, output.sizes().vec())).sum();
  };
  const at::Tensor input = wave(0, same_input, shape).requires_grad_();
  loss(input).backward();
  for (const int seed : {40, 60}) {
    const at::Tensor step = wave(seed, same_input, shape) * 1e-6;
    const double numeric =
        over_members(loss(input.detach() + step) - loss(input.detach() - step), same_output) / 2e-6;
    EXPECT_NEAR(over_members((input.grad() * step).sum(), same_input) / 1e-6, numeric, 1e-6);
    EXPECT_GT(std::abs(numeric), 1e-4);
  }
}

TEST(Autograd, GradientsMatchFiniteDifferences) {
  for_each_group([](const Group& group, std::mt19937&) {
    using Tensor = const at::Tensor&;
    check_gradient(group, true, false,
                   [&](Tensor x) { return autograd::copy_to_region(group, x); });
    check_gradient(group, false, true,
                   [&](Tensor x) { return autograd::reduce_from_region(group, x); });
    check_gradient(group, false, false, [&](Tensor x) { return autograd::ring_shift(group, x); });
    for (const std::int64_t dim : {0, -1}) {
      SCOPED_TRACE(dim);
      check_gradient(group, true, false,
                     [&](Tensor x) { return autograd::scatter_to_region(group, x, dim); });
      check_gradient(group, false, true,
                     [&](Tensor x) { return autograd::gather_from_region(group, x, dim); });
      check_gradient(group, false, false,
                     [&](Tensor x) { return autograd::all_gather(group, x, dim); });
      check_gradient(group, false, false,
                     [&](Tensor x) { return autograd::reduce_scatter(group, x, dim); });
      check_gradient(group, false, false,
                     [&](Tensor x) { return autograd::all_to_all(group, x, dim, -1 - dim); });
    }
  });
}

TEST(Autograd, AllToAllSwapsTheShardedDimension) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor whole = values_of(0, {2L * group.size(), 3, group.size()}).to(group.device());
    const at::Tensor by_rows = whole.chunk(group.size(), 0)[group.rank()];
    EXPECT_TRUE(same(autograd::all_to_all(group, by_rows, 2, 0),
                     whole.chunk(group.size(), 2)[group.rank()]));
  });
}

}  // namespace
}  // namespace rankmesh::test
