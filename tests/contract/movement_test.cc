#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

Tensors on(const Group& group, Tensors tensors, int layout = 0) {
  for (at::Tensor& tensor : tensors) tensor = LaidOut(tensor, layout++, group.device()).view;
  return tensors;
}

/// What `from` sends `to` in an all-to-all.
at::Tensor parcel(int from, int to, const Shape& shape, at::ScalarType dtype) {
  return values_of((from * 5) + to, shape, dtype);
}

void move_every_way(const Group& group, const Shape& shape, at::ScalarType dtype, int round) {
  SCOPED_TRACE(testing::Message() << "round " << round << ", " << dtype << at::IntArrayRef(shape));
  const int rank = group.rank();
  const int root = round % group.size();
  const Tensors all = values_of_all(group.size(), shape, dtype);
  const LaidOut input(all[rank], round + rank, group.device());

  const LaidOut copy(all[rank], round + (2 * rank), group.device());
  group.broadcast(copy.view, root);
  EXPECT_TRUE(same(copy.view, all[root]));
  EXPECT_TRUE(copy.surroundings_intact());

  const std::int64_t dim = shape.empty() ? 0 : round % std::ssize(shape);
  EXPECT_TRUE(same(group.all_gather(input.view, {.dim = dim}),
                   shape.empty() ? at::stack(all) : at::cat(all, dim)));
  EXPECT_TRUE(same(group.all_gather_v(input.view), all));
  EXPECT_TRUE(same(group.gather(input.view, root), rank == root ? all : Tensors()));
  const at::Tensor scattered =
      group.scatter(rank == root ? on(group, all, round) : Tensors(), root);
  EXPECT_TRUE(same(scattered, all[rank]));
  EXPECT_EQ(scattered.device(), group.device());
  EXPECT_TRUE(same(group.ring_shift(input.view), all[group.prev()]));

  Tensors outgoing;
  Tensors incoming;
  for (int peer = 0; peer < group.size(); ++peer) {
    outgoing.push_back(parcel(rank, peer, shape, dtype));
    incoming.push_back(parcel(peer, rank, shape, dtype));
  }
  EXPECT_TRUE(same(group.all_to_all(on(group, outgoing, round + rank)), incoming));
  EXPECT_TRUE(
      same(group.all_to_all(LaidOut(at::stack(outgoing), round + rank, group.device()).view),
           at::stack(incoming)));
  EXPECT_TRUE(same(input.view, all[rank]));
}

TEST(Movement, EveryDtype) {
  for_each_group([](const Group& group, std::mt19937&) {
    int round = 0;
    for (const at::ScalarType dtype : all_dtypes()) move_every_way(group, {3, 2}, dtype, round++);
  });
}

TEST(Movement, RandomShapesInLayoutsThatDiffer) {
  for_each_group([](const Group& group, std::mt19937& random) {
    for (int round = 0; round < 20; ++round) {
      move_every_way(group, random_shape(random), all_dtypes()[random() % all_dtypes().size()],
                     round);
    }
  });
}

TEST(Movement, ScalarsAndEmptyTensorsKeepTheirShape) {
  for_each_group([](const Group& group, std::mt19937&) {
    int round = 0;
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{1, 0, 2}, Shape{1}}) {
      move_every_way(group, shape, at::kShort, round++);
      const at::Tensor tensor = mine(group, shape);
      group.all_reduce(tensor);
      EXPECT_TRUE(same(tensor, total_of(group, shape)));
    }
  });
}

void move_unevenly(const Group& group, std::mt19937& random) {
  const int rank = group.rank();
  for (int round = 0; round < 12; ++round) {
    SCOPED_TRACE(round);
    const int root = round % group.size();
    const at::ScalarType dtype = all_dtypes()[random() % all_dtypes().size()];
    std::vector<Shape> shapes;
    Tensors all;
    for (int member = 0; member < group.size(); ++member) {
      shapes.push_back(round == 0 && member == root ? Shape{200'000} : random_shape(random));
      if (round % 3 == 1 && member == 0) shapes.back() = {1, 0, 2};
      all.push_back(values_of(member, shapes.back(), dtype));
    }
    const at::Tensor input = LaidOut(all[rank], round + rank, group.device()).view;
    const std::vector<Shape> given = round % 2 == 0 ? std::vector<Shape>() : shapes;
    const Tensors list = rank == root ? on(group, all, round) : Tensors();
    const LaidOut out(values_of(50, shapes[rank], dtype), round, group.device());

    const auto everywhere = group.all_gather_v_async(input, {.shapes = given});
    const auto at_root = group.gather_async(input, root, {.shapes = given});
    const auto share = group.scatter_async(list, root, {.shapes = given, .out = out.view});
    const auto mirrored = group.all_to_all_async(Tensors(group.size(), input), {.shapes = given});
    EXPECT_TRUE(same(mirrored.wait(), all));
    EXPECT_TRUE(share.wait().is_same(out.view));
    EXPECT_TRUE(same(out.view, all[rank]));
    EXPECT_TRUE(out.surroundings_intact());
    EXPECT_TRUE(same(at_root.wait(), rank == root ? all : Tensors()));
    EXPECT_TRUE(same(everywhere.wait(), all));
  }
}

TEST(Movement, ShapesMayDifferBetweenRanks) {
  for_each_group(move_unevenly);
}

TEST(Movement, CheckedModeChangesNoResult) {
  for_each_checked_group([](const Group& group, std::mt19937& random) {
    move_every_way(group, {2, 3}, at::kFloat, 1);
    move_unevenly(group, random);
  });
}

TEST(Movement, AllToAllOfUnevenRows) {
  for_each_group([](const Group& group, std::mt19937& random) {
    for (int round = 0; round < 10; ++round) {
      std::vector rows(group.size(), std::vector<std::int64_t>(group.size()));
      for (auto& from : rows)
        std::ranges::generate(from, [&] { return random() % (round == 0 ? 1 : 3); });
      Tensors outgoing;
      Tensors incoming;
      std::vector<std::int64_t> recv_sizes;
      for (int peer = 0; peer < group.size(); ++peer) {
        outgoing.push_back(parcel(group.rank(), peer, {rows[group.rank()][peer], 3}, at::kInt));
        incoming.push_back(parcel(
            peer, group.rank(), {recv_sizes.emplace_back(rows[peer][group.rank()]), 3}, at::kInt));
      }
      const at::Tensor input =
          LaidOut(at::cat(outgoing), round + group.rank(), group.device()).view;
      const LaidOut out(at::zeros_like(at::cat(incoming)), round, group.device());
      EXPECT_TRUE(
          same(group.all_to_all(input, {.send_sizes = rows[group.rank()]}), at::cat(incoming)));
      group
          .all_to_all_async(
              input, {.send_sizes = rows[group.rank()], .recv_sizes = recv_sizes, .out = out.view})
          .wait();
      EXPECT_TRUE(same(out.view, at::cat(incoming)));
      EXPECT_TRUE(out.surroundings_intact());
    }
  });
}

TEST(Movement, ResultsGoIntoTheCallersBuffers) {
  for_each_group([](const Group& group, std::mt19937&) {
    const Tensors all = values_of_all(group.size(), {2, 3});
    for (int layout = 0; layout < kLayouts; ++layout) {
      const LaidOut out(at::zeros({2, 3L * group.size()}), layout + group.rank(), group.device());
      EXPECT_TRUE(
          group.all_gather(mine(group, {2, 3}), {.dim = 1, .out = out.view}).is_same(out.view));
      EXPECT_TRUE(same(out.view, at::cat(all, 1)));
      EXPECT_TRUE(out.surroundings_intact());
    }
    const Tensors outs = on(group, Tensors(group.size(), at::zeros({2, 3})));
    group.all_gather_v(mine(group, {2, 3}), {.out = outs});
    EXPECT_TRUE(same(outs, all));
  });
}

TEST(Movement, InputAndOutputMayShareMemory) {
  for_each_group([](const Group& group, std::mt19937&) {
    const Tensors all = values_of_all(group.size(), {1, 500});
    for (const int part : {group.rank(), group.next()}) {
      const at::Tensor whole = at::zeros({group.size(), 500}, group.device());
      group.all_gather(whole.narrow(0, part, 1).copy_(all[group.rank()]), {.out = whole});
      EXPECT_TRUE(same(whole, at::cat(all)));
    }
    const at::Tensor rows = mine(group, {group.size(), 500});
    group.all_to_all(rows, {.out = rows});
    EXPECT_TRUE(same(
        rows, at::stack(values_of_all(group.size(), {group.size(), 500})).select(1, group.rank())));
  });
}

TEST(Movement, OverlappingViewsCanBeRead) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor expected = at::cat(values_of_all(group.size(), {2, 1})).expand({-1, 3});
    EXPECT_TRUE(same(group.all_gather(mine(group, {2, 1}).expand({2, 3})), expected));
  });
}

}  // namespace
}  // namespace rankmesh::test
