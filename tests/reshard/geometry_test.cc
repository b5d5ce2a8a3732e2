// Checks each part of the geometry against a brute-force count of the elements.

#include <set>

#include "rankmesh/reshard/geometry/load_balancer.h"
#include "rankmesh/reshard/geometry/pieces.h"
#include "rankmesh/reshard/geometry/strided_memory.h"
#include "rankmesh/tests/support/layouts.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace detail::reshard;  // NOLINT(google-build-using-namespace)

TEST(Box, ARangeOfItsElementsIsAFewBoxes) {
  const Shape shape = {5, 4, 6};
  const Box box{{1, 0, 2}, {4, 4, 5}};
  const std::vector<std::int64_t> all = indices_in(box, shape);
  for (std::int64_t first = 0; first <= box.numel(); ++first) {
    for (std::int64_t last = first; last <= box.numel(); ++last) {
      std::vector<std::int64_t> found;
      int boxes = 0;
      for_each_in_range(box, first, last, [&](const Box& part) {
        std::ranges::copy(indices_in(part, shape), std::back_inserter(found));
        ++boxes;
      });
      EXPECT_EQ(found, std::vector(all.begin() + first, all.begin() + last));
      EXPECT_LE(boxes, 5);
    }
  }
}

TEST(CellTree, EachElementIsInOneCellWhoseOwnersAreThoseThatHoldIt) {
  for (int seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    const Shape shape = random_shape(random);
    std::vector<Owned> boxes = random_layout(random, shape, 6);
    boxes.resize(1 + (random() % boxes.size()));
    const Box asked = random_box(random, shape);
    std::map<std::int64_t, std::set<int>> expected;
    for (const std::int64_t index : indices_in(asked, shape)) expected[index];
    for (const auto& [box, owner] : boxes) {
      for (const std::int64_t index : indices_in(intersection(box, asked), shape))
        expected[index].insert(owner);
    }

    std::map<std::int64_t, std::set<int>> found;
    CellTree::of(shape, boxes)->for_each_cell(asked, [&](const Box& cell, auto owners) {
      for (const std::int64_t index : indices_in(cell, shape))
        EXPECT_TRUE(found.emplace(index, std::set<int>(owners.begin(), owners.end())).second);
    });
    ASSERT_EQ(found, expected) << "seed " << seed;
  }
}

TEST(CellTree, LayersThatAreCutDifferentlyKeepTheirOwnBoxes) {
  const Shape shape = {3, 12, 12};
  std::vector<Owned> boxes;
  for (std::int64_t part = 0; part < 4; ++part) {
    boxes.push_back({{{0, part * 3, 0}, {1, (part * 3) + 3, 12}}, 0});
    boxes.push_back({{{1, 0, part * 3}, {2, 12, (part * 3) + 3}}, 1});
  }
  boxes.push_back({{{2, 0, 0}, {3, 12, 12}}, 2});
  int cells = 0;
  CellTree::of(shape, boxes)->for_each_cell(Box::whole(shape), [&](auto&&...) { ++cells; });
  EXPECT_EQ(cells, boxes.size());
}

TEST(CellTree, BoxesThatCrossTooOftenAreRefused) {
  constexpr std::int64_t kSize = 300;
  const Shape shape(4, kSize);
  std::vector<Owned> slabs;
  for (std::int64_t i = 0; i < 4 * kSize; ++i) {
    Box& slab = slabs.emplace_back(Box::whole(shape), 0).box;
    slab.end[i % 4] = (i / 4) + 1;
  }
  EXPECT_FALSE(CellTree::of(shape, slabs));
}

TEST(Pieces, StretchesHoldEveryElementOnceAndFitTheirSlots) {
  const Shape shape = {7, 5, 3};
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    using Element = std::pair<int, std::int64_t>;
    const auto append = [&](std::vector<Element>& to, const Piece& piece) {
      for (const std::int64_t index : indices_in(piece.box, shape))
        to.emplace_back(piece.shard, index);
    };
    Pieces pieces;
    std::vector<Element> expected;
    for (int shard = 0; shard < 8; ++shard) {
      const Piece piece{shard, all_dtypes()[random() % all_dtypes().size()],
                        random_box(random, shape)};
      if (piece.box.empty()) continue;
      pieces.add(piece);
      append(expected, piece);
    }
    std::vector<Element> found;
    Pieces::Reader reader(pieces);
    for (std::int64_t begin = 0, end = 0; begin < pieces.slots(); begin = end) {
      end = std::min<std::int64_t>(pieces.slots(), begin + (random() % 9));
      std::int64_t bytes = 0;
      reader.read_to(end, [&](const Piece& piece) {
        append(found, piece);
        bytes += piece.bytes();
      });
      EXPECT_LE(bytes, (end - begin) * kSlotBytes) << "seed " << seed;
    }
    ASSERT_EQ(found, expected) << "seed " << seed;
  }
}

/// By sender and then receiver.
std::map<int, std::map<int, std::int64_t>> shared(const std::vector<Demand>& demands) {
  std::map<int, std::map<int, std::int64_t>> slots;
  for (int receiver = 0; receiver < std::ssize(demands); ++receiver) {
    LoadBalancer balancer(2000, receiver);
    for (int member = 0; member < std::ssize(demands); ++member)
      balancer.add(member, demands[member]);
    for (const auto& [replicas, shares] : balancer.shares()) {
      for (const Share& share : shares) slots[share.sender][receiver] += share.slots;
    }
  }
  return slots;
}

TEST(LoadBalancer, AReceiverHasAsFewSendersAsEvenLoadsAllow) {
  using Slots = std::map<int, std::map<int, std::int64_t>>;
  const Demand six = {{{10, 11}, 6}};
  EXPECT_EQ(shared({six}), (Slots{{10, {{0, 3}}}, {11, {{0, 3}}}}));
  EXPECT_EQ(shared({six, six}), (Slots{{10, {{0, 6}}}, {11, {{1, 6}}}}));
  EXPECT_EQ(shared({six, six, six}), (Slots{{10, {{0, 6}, {1, 3}}}, {11, {{1, 3}, {2, 6}}}}));
  // Only member 10 can serve the second receiver, so member 11 serves the first.
  EXPECT_EQ(shared({six, {{{10}, 6}}}), (Slots{{10, {{1, 6}}}, {11, {{0, 6}}}}));
}

TEST(LoadBalancer, ALittleIsNotAskedOfAThousandReplicas) {
  const Replicas all = Ranks::range(1, 1000).to_vector();
  EXPECT_EQ(shared({{{all, 2000}}}).size(), 8);
  EXPECT_EQ(shared(std::vector<Demand>(20, {{all, 100}})).size(), 20);
  EXPECT_EQ(shared({{{all, 1 << 24}}}).size(), 1000);
}

StridedMemory memory_of_view(const at::Tensor& bytes) {
  return {bytes.storage_offset(), 1, c10::DimVector(bytes.sizes()),
          c10::DimVector(bytes.strides())};
}

TEST(StridedMemory, SlicesOfOneTensorAreToldApartAndNoOverlapIsMissed) {
  const at::Tensor memory = at::zeros({4, 5, 6}, at::kByte);
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const bool steps = seed % 2 == 0;
    std::array<at::Tensor, 2> views = {memory.zero_(), memory};
    for (at::Tensor& view : views) {
      for (int dim = 0; dim < 3; ++dim) {
        const auto begin = static_cast<std::int64_t>(random() % memory.size(dim));
        view = view.slice(dim, begin, begin + 1 + (random() % 5), steps ? 1 + (random() % 3) : 1);
      }
      view.add_(1);
    }
    const bool overlap = memory.max().item<int>() == 2;
    const bool said =
        may_intersect(memory_of_view(views[0]), memory_of_view(views[1].transpose(0, 2)));
    ASSERT_TRUE(steps ? said || !overlap : said == overlap) << "seed " << seed;
  }
}

}  // namespace
}  // namespace rankmesh::test
