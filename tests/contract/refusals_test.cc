#include <limits>

#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

TEST(Refusals, BadArgumentsLeaveTheTensorsAndTheGroupAsTheyWere) {
  for_each_group([](const Group& group, std::mt19937&) {
    const int size = group.size();
    const at::Tensor x = mine(group, {2L * size, 3});
    const auto refused = [&](const std::function<void()>& call, const std::string& phrase) {
      EXPECT_THAT(call, Raises<ArgumentError>(group.name() + " ", " on rank ", phrase));
    };
    refused([&] { group.broadcast(x, size); }, "out of range");
    refused([&] { group.reduce_async(x, -1); }, "out of range");
    refused([&] { group.gather(x, GlobalRank(99)); }, "not among the members");
    refused([&] { group.send(x, size); }, "out of range");
    refused([&] { group.recv(x, group.rank()); }, "use exchange");
    refused([&] { group.exchange({Transfer::send(x, group.next()), Transfer::recv(x, size)}); },
            "out of range");
    refused([&] { group.exchange({Transfer::send(x, group.rank())}); },
            "1 sends to itself, but 0 receives");
    refused([&] { group.all_to_all(Tensors(size + 1, x)); }, "one for each");
    refused([&] { group.scatter(Tensors(size + 1, x), 0); }, "one for each");
    refused([&] { group.scatter_object(std::vector<int>(size + 1), 0); }, "one for each");
    refused([&] { group.all_gather(x, {.dim = 2}); }, "no dimension 2");
    refused([&] { group.reduce_scatter(x[0][0]); }, "no dimension 0");
    refused([&] { group.all_gather(x, {.out = x.t()}); }, "`out` is");
    refused([&] { group.all_to_all(x, {.send_sizes = std::vector<std::int64_t>(size, 3)}); },
            "add up to");
    refused([&] { group.all_gather_v(x, {.shapes = std::vector<Shape>(size, {1})}); },
            "`shapes` gives");
    refused([&] { group.all_reduce(at::Tensor()); }, "undefined");
    refused([&] { group.all_reduce(x.cpu().to_sparse()); }, "sparse");
    refused([&] { group.all_reduce(x.to(at::kMeta)); }, "is on meta");
    refused([&] { group.all_reduce(x, {.timeout = Duration(0)}); }, "timeout");
    refused([&] { group.all_reduce(x[0].expand({2, 3})); }, "overlap");
    refused([&] { group.all_reduce(x.flatten().unfold(0, 3, 2)); }, "overlap");
    refused([&] { group.all_reduce(mine(group, {20}).as_strided({3, 2}, {2, 4})); }, "overlap");
    if (size > 1) {
      refused([&] { group.reduce_scatter(x.narrow(0, 0, size + 1)); }, "cannot share equally");
      refused([&] { group.all_to_all(x.narrow(0, 0, size + 1)); }, "cannot share equally");
    }
    if (!x.is_cpu()) {
      EXPECT_THAT([&] { group.cpu().all_reduce(x); },
                  Raises<ArgumentError>("takes tensors on the CPU"));
    }
    EXPECT_TRUE(same(x, values_of(group.rank(), {2L * size, 3})));
    expect_usable(group);
  });
}

TEST(Refusals, AViewThatInterleavesWithoutOverlapIsWritten) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor view = mine(group, {20}).as_strided({3, 2}, {2, 3});
    group.all_reduce(view);
    EXPECT_TRUE(same(view, total_of(group, {20}).as_strided({3, 2}, {2, 3})));
  });
}

TEST(Refusals, WhenSizesTravelEveryoneLearnsOfAWrongDtype) {
  for_each_group([](const Group& group, std::mt19937&) {
    if (group.size() == 1) return;
    const at::Tensor x = mine(group, {group.size(), 2}, group.rank() == 1 ? at::kInt : at::kFloat);
    const auto mismatch = Raises<MismatchError>("float32", "int32");
    EXPECT_THAT([&] { group.all_gather_v(x); }, mismatch);
    EXPECT_THAT([&] { group.gather(x, 0); }, mismatch);
    EXPECT_THAT([&] { group.all_to_all(x.unbind()); }, mismatch);
    EXPECT_THAT(
        [&] { group.all_to_all(x, {.send_sizes = std::vector<std::int64_t>(group.size(), 1)}); },
        mismatch);
    expect_usable(group);
  });
}

TEST(Refusals, ABufferThatTurnsOutTooSmallFailsItsOwnerAlone) {
  for_each_group([](const Group& group, std::mt19937&) {
    const at::Tensor out = mine(group, {group.rank() == 0 ? 1 : 4});
    const auto call = [&] {
      group.scatter(Tensors(group.size(), values_of(9, {4}).to(group.device())), 0, {.out = out});
    };
    if (group.rank() == 0) {
      EXPECT_THAT(call, Raises<MismatchError>("float32[1]", "float32[4]"));
    } else {
      call();
    }
    EXPECT_TRUE(same(out, group.rank() == 0 ? values_of(0, {1}) : values_of(9, {4})));
    expect_usable(group);
  });
}

TEST(Checks, EveryRankIsToldWhoIsTheOddOneOut) {
  for_each_checked_group([](const Group& group, std::mt19937&) {
    const bool odd = group.rank() == 1;
    // The minority is named first. Of two members, neither is one.
    const std::string culprit =
        (group.size() > 2 ? ": rank " : " rank ") + std::to_string(group.ranks()[1].value()) + " (";
    const auto mismatch = [&](const std::function<void()>& call, const std::string& one,
                              const std::string& others) {
      EXPECT_THAT(call, Raises<MismatchError>(culprit, "calls " + one, others));
    };
    mismatch([&] { group.all_reduce(mine(group, {odd ? 409'598 : 409'600})); },
             "all_reduce(float32[409598]", "[409600]");
    mismatch([&] { group.all_reduce(mine(group, {odd ? 0 : 2})); }, "all_reduce(float32[0]", "[2]");
    mismatch([&] { group.all_gather(mine(group, {4}, odd ? at::kInt : at::kFloat)); },
             "all_gather(int32", "float32");
    mismatch([&] { group.all_reduce_async(mine(group, {4}), {.op = odd ? "max" : "sum"}).wait(); },
             "all_reduce(", "max");
    mismatch([&] { group.broadcast(mine(group, {4}), odd ? 1 : 0); }, "broadcast(", "root 1");
    mismatch(
        [&] {
          if (odd) {
            group.barrier();
          } else {
            group.all_reduce(mine(group, {4}));
          }
        },
        "barrier()", "all_reduce");
    const Shape sent(group.size(), 2);
    Shape expected = sent;
    if (odd) expected[0] = 1;
    EXPECT_THAT([&] { group.all_to_all(mine(group, {2 * group.size()}), {sent, expected}); },
                Raises<MismatchError>("sends float32[2] to", "which expects float32[1]"));
    expect_usable(group);
  });
}

TEST(Checks, AReceiveBufferThatIsTooSmallFailsBothEnds) {
  for_each_checked_group([](const Group& group, std::mt19937&) {
    const auto call = [&] {
      if (group.rank() == 0) {
        group.send(mine(group, {8}), 1);
      } else {
        group.recv(mine(group, {4}), 0);
      }
    };
    if (group.rank() < 2) {
      EXPECT_THAT(call, Raises<MismatchError>("send(float32[8]", "recv(float32[4]"));
    }
    EXPECT_TRUE(same(group.ring_shift(mine(group, {8})), values_of(group.prev(), {8})));
  });
}

TEST(Checks, ANanIsRefusedOnlyWhereItWouldBeSent) {
  for_each_checked_group([](const Group& group, std::mt19937&) {
    for (const at::ScalarType dtype :
         {at::kFloat, at::kBFloat16, at::kComplexFloat, at::kFloat8_e4m3fn}) {
      const at::Tensor nan =
          at::full({3}, std::numeric_limits<float>::quiet_NaN()).to(dtype).to(group.device());
      EXPECT_THAT([&] { group.all_gather(nan); },
                  Raises<NanError>(group.name() + " all_gather on rank", "NaN"));
      const at::Tensor buffer = group.rank() == 0 ? mine(group, {3}, dtype) : nan;
      group.broadcast(buffer, 0);
      EXPECT_TRUE(same(buffer, values_of(0, {3}, dtype)));
    }
  });
}

}  // namespace
}  // namespace rankmesh::test
