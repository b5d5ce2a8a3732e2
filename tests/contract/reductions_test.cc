#include <map>

#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

/// The table in docs/collectives.md.
bool takes(at::ScalarType dtype, ReduceOp op) {
  if (c10::isFloat8Type(dtype)) return false;
  if (c10::isComplexType(dtype)) return op == "sum" || op == "avg";
  if (c10::isFloatingType(dtype)) return !op.is_bitwise();
  return op != "avg" && (dtype != at::kUInt64 || (op != "min" && op != "max"));
}

at::Tensor reduce_locally(const Tensors& all, ReduceOp op) {
  const at::ScalarType dtype = all[0].scalar_type();
  const at::ScalarType real = c10::isFloatingType(dtype) ? at::kDouble : at::kLong;
  const at::ScalarType wide = c10::isComplexType(dtype) ? at::kComplexDouble : real;
  at::Tensor result = all[0].to(wide);
  for (std::size_t i = 1; i < all.size(); ++i) {
    const at::Tensor next = all[i].to(wide);
    if (op == "sum" || op == "avg") result = result + next;
    if (op == "product") result = result * next;
    if (op == "min") result = result.minimum(next);
    if (op == "max") result = result.maximum(next);
    if (op == "band") result = result & next;
    if (op == "bor") result = result | next;
    if (op == "bxor") result = result ^ next;
  }
  return (op == "avg" ? result / static_cast<double>(all.size()) : result).to(dtype);
}

/// Values whose product no dtype overflows.
Tensors small_values(int members, const Shape& shape, at::ScalarType dtype) {
  Tensors all = values_of_all(members, shape, at::kLong);
  for (at::Tensor& tensor : all) tensor = (tensor % 3).to(dtype);
  return all;
}

TEST(Reductions, EveryDtypeTakesExactlyItsDocumentedOperations) {
  for_each_group([](const Group& group, std::mt19937&) {
    const Shape shape = {group.size(), 3};
    const int root = group.size() - 1;
    for (const at::ScalarType dtype : all_dtypes()) {
      for (const ReduceOp op : {"sum", "product", "min", "max", "avg", "band", "bor", "bxor"}) {
        SCOPED_TRACE(testing::Message() << dtype << ' ' << op.name());
        const Tensors all = op == "product" ? small_values(group.size(), shape, dtype)
                                            : values_of_all(group.size(), shape, dtype);
        const auto fresh = [&] { return all[group.rank()].to(group.device()).clone(); };
        const at::Tensor everywhere = fresh();
        if (!takes(dtype, op)) {
          EXPECT_THAT([&] { group.all_reduce(everywhere, {.op = op}); },
                      Raises<ArgumentError>("takes no " + std::string(op.name())));
          EXPECT_TRUE(same(everywhere, all[group.rank()]));
          continue;
        }
        const at::Tensor expected = reduce_locally(all, op);
        const double tolerance = op != "avg" ? 0 : 0.02;
        const at::Tensor at_root = fresh();
        group.all_reduce(everywhere, {.op = op});
        group.reduce(at_root, root, {.op = op});
        EXPECT_TRUE(same(group.reduce_scatter(fresh(), {.op = op}),
                         expected.narrow(0, group.rank(), 1), tolerance));
        EXPECT_TRUE(same(everywhere, expected, tolerance));
        EXPECT_TRUE(group.rank() == root ? same(at_root, expected, tolerance)
                                         : same(at_root, all[group.rank()]));
      }
    }
  });
}

TEST(Reductions, RanksMayDifferInLayout) {
  for_each_group([](const Group& group, std::mt19937& random) {
    for (int round = 0; round < 25; ++round) {
      const Shape shape = random_shape(random);
      const int root = round % group.size();
      SCOPED_TRACE(testing::Message() << "round " << round << ", shape " << at::IntArrayRef(shape));
      const LaidOut everywhere(values_of(group.rank(), shape), round + group.rank(),
                               group.device());
      const LaidOut at_root(values_of(group.rank(), shape), round + (2 * group.rank()),
                            group.device());
      const Pending<void> first = group.all_reduce_async(everywhere.view);
      group.reduce_async(at_root.view, root).wait();
      first.wait();
      EXPECT_TRUE(same(everywhere.view, total_of(group, shape)));
      EXPECT_TRUE(same(at_root.view, group.rank() == root ? total_of(group, shape)
                                                          : values_of(group.rank(), shape)));
      EXPECT_TRUE(everywhere.surroundings_intact());
      EXPECT_TRUE(at_root.surroundings_intact());
    }
  });
}

TEST(Reductions, AColumnChangesAndNothingElse) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor matrix = mine(group, {4, 3});
    group.all_reduce(matrix.select(1, 0));
    const at::Tensor expected = values_of(group.rank(), {4, 3});
    expected.select(1, 0).copy_(total_of(group, {4, 3}).select(1, 0));
    EXPECT_TRUE(same(matrix, expected));
  });
}

TEST(Reductions, ReduceScatterAlongAnyDimensionInAnyShares) {
  for_each_group([](const Group& group, std::mt19937& random) {
    for (int round = 0; round < 25; ++round) {
      Shape shape = random_shape(random, 1);
      const auto dim = static_cast<std::int64_t>(random() % shape.size());
      std::vector<std::int64_t> sizes(group.size(), shape[dim]);
      for (std::int64_t& size : sizes)
        size = round % 2 == 0 ? size : static_cast<std::int64_t>(random() % 3);
      shape[dim] = std::reduce(sizes.begin(), sizes.end());
      SCOPED_TRACE(testing::Message() << "round " << round << ", shape " << at::IntArrayRef(shape));
      const at::Tensor expected = total_of(group, shape).split_with_sizes(sizes, dim)[group.rank()];
      const LaidOut input(values_of(group.rank(), shape), round + group.rank(), group.device());
      const LaidOut out(at::zeros_like(expected), round / 2, group.device());
      if (round % 2 == 0) sizes.clear();
      EXPECT_TRUE(
          same(group.reduce_scatter(input.view, {.dim = dim - std::ssize(shape), .sizes = sizes}),
               expected));
      EXPECT_TRUE(
          group.reduce_scatter_async(input.view, {.dim = dim, .sizes = sizes, .out = out.view})
              .wait()
              .is_same(out.view));
      EXPECT_TRUE(same(out.view, expected));
      EXPECT_TRUE(out.surroundings_intact());
      EXPECT_TRUE(same(input.view, values_of(group.rank(), shape)));
    }
  });
}

TEST(Reductions, ReduceScatterMayWriteIntoItsInput) {
  for_each_group([](const Group& group, std::mt19937&) {
    for (const int part : {group.rank(), group.next()}) {
      const at::Tensor whole = mine(group, {group.size(), 500});
      group.reduce_scatter(whole, {.out = whole.narrow(0, part, 1)});
      EXPECT_TRUE(same(whole[part], total_of(group, {group.size(), 500})[group.rank()]));
    }
  });
}

TEST(Reductions, FusedTakesLargeTensorsAndOnesThatOverlap) {
  for_each_group([](const Group& group, std::mt19937&) {
    const Tensors apart = {mine(group, {3}), mine(group, {300'000}), mine(group, {2})};
    group.all_reduce_fused(apart);
    EXPECT_TRUE(
        same(apart, {total_of(group, {3}), total_of(group, {300'000}), total_of(group, {2})}));
    const at::Tensor large = mine(group, {300'000});
    group.all_reduce_fused({large, large.narrow(0, 5, 2), large});
    EXPECT_TRUE(same(large, apart[1]));
  });
}

TEST(Reductions, FusedTakesAnyMixOfTensors) {
  for_each_group([](const Group& group, std::mt19937& random) {
    std::vector<LaidOut> held;
    Tensors tensors;
    Tensors expected;
    for (int i = 0; i < 30; ++i) {
      const at::ScalarType dtype = std::array{at::kFloat, at::kShort, at::kComplexDouble}[i % 3];
      const Tensors all = values_of_all(group.size(), random_shape(random), dtype);
      tensors.push_back(held.emplace_back(all[group.rank()], i + group.rank(),
                                          i % 7 == 0 ? at::Device(at::kCPU) : group.device())
                            .view);
      expected.push_back(reduce_locally(all, "sum"));
    }
    group.all_reduce_fused({});
    group.all_reduce_fused_async(tensors).wait();
    EXPECT_TRUE(same(tensors, expected));
    for (const LaidOut& each : held) EXPECT_TRUE(each.surroundings_intact());
  });
}

TEST(Reductions, AnAverageDoesNotOverflowWhereTheSumWould) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor expected = at::full({4}, 60000, at::kHalf);
    const at::Tensor tensor = expected.to(group.device()).clone();
    group.all_reduce(tensor, {.op = "avg"});
    EXPECT_TRUE(same(tensor, expected, 0.01));
  });
}

TEST(Reductions, ConjugateViewsAndParametersAreOrdinaryTensors) {
  for_each_group([](const Group& group, std::mt19937&) {
    const Tensors all = values_of_all(group.size(), {3}, at::kComplexFloat);
    const at::Tensor values = all[group.rank()].to(group.device()).clone();
    const at::Tensor view = group.rank() % 2 == 0 ? values.conj().resolve_conj().conj() : values;
    group.all_reduce(view);
    EXPECT_TRUE(same(view, reduce_locally(all, "sum")));

    const at::Tensor parameter = mine(group, {2, 3}).t().detach().requires_grad_();
    group.all_reduce(parameter);
    EXPECT_TRUE(same(parameter, total_of(group, {2, 3}).t()));
    EXPECT_FALSE(group.all_gather(parameter).requires_grad());
  });
}

TEST(Reductions, LargeTensors) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor tensor = mine(group, {1'000'003});
    group.all_reduce(tensor);
    EXPECT_TRUE(same(tensor, total_of(group, {1'000'003})));
  });
}

TEST(Reductions, LargeOnesAreRightWhereverTheyAreCut) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto ramp = [&](std::int64_t count, int factor) {
      return (at::arange(count, at::kInt) * factor).to(group.device());
    };
    const int factors = group.size() * (group.size() + 1) / 2;
    for (const std::int64_t count : {16'385, (1 << 19) + 1, (3 << 19) - 1, 5'000'003}) {
      const at::Tensor tensor = ramp(count, group.rank() + 1);
      group.all_reduce(tensor);
      EXPECT_TRUE(same(tensor, ramp(count, factors)));
    }
    const std::int64_t count = ((1 << 19) + 3) * group.size();
    const at::Tensor whole = ramp(count, group.rank() + 1);
    const at::Tensor own = whole.chunk(group.size())[group.rank()];
    group.reduce_scatter(whole, {.out = own});
    group.all_gather(own, {.out = whole});
    EXPECT_TRUE(same(whole, ramp(count, factors)));
  });
}

}  // namespace
}  // namespace rankmesh::test
