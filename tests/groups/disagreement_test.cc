// Members that disagree on a call, with no checks switched on.

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/testing/run_ranks.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

/// Too long to travel with its header on Gloo, and to take one round on shared memory.
constexpr std::int64_t kLong = 100'000;

struct Disagreement {
  /// `odd` holds on the last member alone.
  std::function<void(const Group&, bool odd)> call;
  std::string odd_passed;
  std::string others_passed;
};

std::vector<Disagreement> collective_disagreements(std::int64_t n) {
  const auto of = [n](const char* dtype) { return std::string(dtype) + "[" + std::to_string(n); };
  const auto half = [n](bool odd) { return at::ones({n}, odd ? at::kHalf : at::kBFloat16); };
  const auto floats = [n] { return at::ones({n}); };
  const auto each = [](const Group& group, const Shape& shape) {
    return std::vector<Shape>(group.size(), shape);
  };
  return {
      {[=](auto& group, bool odd) { group.all_reduce(half(odd)); }, of("(float16"), of("bfloat16")},
      {[=](auto& group, bool odd) { group.broadcast(half(odd), 0); }, of("(float16"),
       of("bfloat16")},
      {[=](auto& group, bool odd) { group.all_reduce(floats(), {.op = odd ? "avg" : "sum"}); },
       "avg)", "sum)"},
      {[=](auto& group, bool odd) { group.all_reduce(at::ones({odd ? 3 : n})); }, "[3]", of("32")},
      {[=](auto& group, bool odd) { group.all_gather(at::ones({odd ? n + 1 : n})); },
       std::to_string(n + 1), of("float32")},
      {[=](auto& group, bool odd) { group.all_reduce(at::ones(odd ? Shape{2, n} : Shape{n, 2})); },
       "float32[2, ", of("float32")},
      {[=](auto& group, bool odd) { group.broadcast(floats(), odd ? group.rank() : 0); }, "root ",
       "root 0"},
      {[=](auto& group, bool odd) { group.reduce(floats(), odd ? 0 : 1); }, "root 0", "root 1"},
      {[=](auto& group, bool odd) {
         if (odd) {
           group.barrier();
         } else {
           group.broadcast(floats(), 0);
         }
       },
       "barrier()", "broadcast("},
      {[=](auto& group, bool odd) { group.all_reduce_fused(odd ? Tensors() : Tensors{floats()}); },
       "all_reduce_fused(sum)", of("float32")},
      {[=](auto& group, bool odd) {
         Tensors list(40, floats());
         list[37] = half(odd);
         group.all_reduce_fused(list);
       },
       of("37 equal arguments, float16"), of("bfloat16")},
      {[=](auto& group, bool odd) { group.gather(half(odd), 0, {.shapes = each(group, {n})}); },
       of("(float16"), of("bfloat16")},
      {[=](auto& group, bool odd) {
         std::vector<Shape> shapes = each(group, {n});
         shapes[0] = {odd ? 6 : 7};
         group.all_gather_v(at::ones(shapes[group.rank()]), {.shapes = shapes});
       },
       "float32[6]", "float32[7]"},
      {[=](auto& group, bool odd) {
         const Shape sent(group.size(), n);
         Shape expected = sent;
         if (odd) expected[0] = 1;
         group.all_to_all(at::ones({n * group.size()}),
                          {.send_sizes = sent, .recv_sizes = expected});
       },
       "expects float32[1]", of("sends float32")},
      {[=](auto& group, bool odd) {
         Tensors tensors = {half(odd)};
         group.torch()->broadcast(tensors)->wait();
       },
       of("(float16"), of("bfloat16")},
      {[=](auto& group, bool odd) {
         Tensors tensors = {odd ? at::ones({4 * n}, at::kByte) : floats()};
         group.torch()->allreduce(tensors)->wait();
       },
       "uint8[", of("float32")},
  };
}

/// Each case gets a group of its own, since it fails that.
void on_fresh_group(ProcessGroupCollection& pgs, int& count,
                    const std::function<void(const Group&)>& body) {
  SCOPED_TRACE("case " + std::to_string(count));
  const Group group = pgs.new_group("case" + std::to_string(count++), pgs.world().ranks());
  group.set_checks({});
  body(group);
  pgs.world().barrier();
  group.close();
}

void expect_all_told_who_passed_what(ProcessGroupCollection& pgs) {
  int count = 0;
  const GlobalRank last(pgs.world_size() - 1);
  for (const std::int64_t n : {std::int64_t{4}, kLong}) {
    for (const Disagreement& each : collective_disagreements(n)) {
      on_fresh_group(pgs, count, [&](const Group& group) {
        try {
          each.call(group, pgs.rank() == last);
          ADD_FAILURE() << "the call returned";
        } catch (const PeerError& error) {
          EXPECT_EQ(error.verdict().cause, Verdict::Cause::kDifferentOperation) << error.what();
          EXPECT_THAT(error.what(), testing::HasSubstr(each.odd_passed));
          EXPECT_THAT(error.what(), testing::HasSubstr(each.others_passed));
          EXPECT_THAT(error.what(),
                      testing::HasSubstr("rank " + std::to_string(last.value()) + " ("));
          if (group.size() > 2) {
            EXPECT_THAT(error.verdict().culprits, testing::Contains(last));
          }
        }
      });
    }
  }
}

void expect_receivers_told(ProcessGroupCollection& pgs) {
  int count = 0;
  const auto mismatch = [&](const at::Tensor& sent, const at::Tensor& expected, int tag,
                            const std::string& what_was_sent) {
    on_fresh_group(pgs, count, [&](const Group& group) {
      Tensors tensors = {group.rank() == 0 ? sent : expected};
      const auto transfer = [&] {
        if (tag == 0) return group.rank() == 0 ? group.send(sent, 1) : group.recv(expected, 0);
        (group.rank() == 0 ? group.torch()->send(tensors, 1, tag)
                           : group.torch()->recv(tensors, 0, tag))
            ->wait();
      };
      if (group.rank() == 1) {
        EXPECT_THAT(transfer, Raises<PeerError>("rank 0 (dp 0) calls send(" + what_was_sent,
                                                "rank 1 (dp 1) calls recv(float32"));
        return;
      }
      try {
        transfer();
      } catch (const PeerError& error) {  // A sender learns of it only if it has to wait.
        EXPECT_THAT(error.what(), testing::HasSubstr(what_was_sent));
      }
    });
  };
  for (const int tag : {0, 5}) {
    for (const std::int64_t n : {std::int64_t{4}, kLong}) {
      const at::Tensor expected = at::zeros({n});
      mismatch(at::ones({n}, at::kInt), expected, tag, "int32");
      mismatch(at::ones({n}, at::kBFloat16), expected, tag, "bfloat16");
      for (const std::int64_t other : {std::int64_t{0}, n - 1, n + 1, 3 * kLong})
        mismatch(at::ones({other}), expected, tag, "float32[" + std::to_string(other) + "]");
    }
  }
  mismatch(at::ones({2, 3}), at::zeros({3, 2}), 0, "float32[2, 3]");
}

std::string spec_for(int ranks, const std::string& backend) {
  return "{world_size: " + std::to_string(ranks) + ", runtime: {cpu_backend: " + backend + "}}";
}

TEST(Disagreement, EveryMemberOfACollectiveIsToldOnSharedMemory) {
  for (const int ranks : {2, 3})
    with_thread_ranks(spec_for(ranks, "auto"), expect_all_told_who_passed_what);
}

TEST(Disagreement, EveryMemberOfACollectiveIsToldOnGloo) {
  for (const int ranks : {2, 3, 18})
    with_thread_ranks(spec_for(ranks, "gloo"), expect_all_told_who_passed_what);
}

TEST(Disagreement, EveryMemberOfACollectiveIsToldInProcess) {
  run_ranks("world_size: 3", expect_all_told_who_passed_what);
}

TEST(Disagreement, AReceiverIsToldOnEveryBackend) {
  for (const char* backend : {"auto", "gloo"})
    with_thread_ranks(spec_for(2, backend), expect_receivers_told);
  run_ranks("world_size: 2", expect_receivers_told);
}

TEST(Disagreement, AHierarchyComparesTheTensorsThatItWasGiven) {
  run_ranks("{world_size: 4, mesh: {tp: 2}}", [](ProcessGroupCollection& pgs) {
    const Hierarchy levels({pgs.tp(), pgs.dp()});
    // Both are padded to 6 elements.
    EXPECT_THAT([&] { levels.all_reduce(at::ones({pgs.dp().rank() == 0 ? 5 : 6})); },
                Raises<MismatchError>("all_reduce of float32[5]", "all_reduce of float32[6]"));
  });
}

}  // namespace
}  // namespace rankmesh::test
