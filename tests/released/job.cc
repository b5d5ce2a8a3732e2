// Every rank of job.yaml runs these tests.

#include <cstdlib>
#include <thread>

#include <gmock/gmock.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/autograd.h"
#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/groups/process_group_collection.h"

struct Celsius {
  double degrees = 0;
};

template <>
struct rankmesh::Convert<Celsius> {
  static c10::IValue to_value(const Celsius& object) { return object.degrees; }
  static Celsius from_value(const c10::IValue& value) { return {value.toDouble()}; }
};

namespace {

using namespace std::chrono_literals;
using rankmesh::Group;
using rankmesh::ProcessGroupCollection;
using rankmesh::Transfer;
using testing::ElementsAre;

float total(const at::Tensor& tensor) {
  return tensor.sum().item<float>();
}

class Released : public testing::Test {
 protected:
  ProcessGroupCollection pgs =
      ProcessGroupCollection::Builder(rankmesh::load_spec(std::getenv("RANKMESH_SPEC"))).build();
  Group tp = pgs.tp();
  at::Tensor x = at::ones({2, 2});
};

TEST_F(Released, Collection) {
  EXPECT_EQ(pgs.coordinates().tp, tp.rank());
  EXPECT_EQ(pgs.mesh().coordinates(pgs.rank()).cp, pgs.dp_cp().rank());
  EXPECT_TRUE(pgs.is_first_stage() && pgs.has("embd") && pgs.device().is_cpu());
  EXPECT_EQ(pgs.levels("hsdp")[0], pgs["hsdp.0"]);
  EXPECT_THROW(std::ignore = pgs.inter_dist_opt(), rankmesh::UnsetGroupError);
  if (pgs.rank().value() % 3 == 0) {
    EXPECT_EQ(pgs.new_group("ends", {3, 0}).broadcast_object(pgs.rank().value(), 0), 3);
  }
  ProcessGroupCollection filled;
  filled.set("tp", tp);
  filled.set("hcp", {pgs.hcp()[0], pgs.hcp()[1]});
  EXPECT_EQ(filled.hcp().size(), 2);
  pgs.close();
  EXPECT_THROW(tp.barrier(), rankmesh::AbortedError);
}

TEST_F(Released, Collectives) {
  tp.all_reduce(x, {.op = "sum", .timeout = 30s});
  tp.all_reduce_fused({x});
  tp.reduce(x, 0);
  tp.broadcast(x, 0);
  tp.barrier();
  EXPECT_EQ(total(x), 32);
  EXPECT_EQ(tp.all_gather(x, {.dim = 1}).size(1), 4);
  EXPECT_EQ(tp.all_gather_v(x, {.shapes = {{2, 2}, {2, 2}}}).size(), 2);
  EXPECT_EQ(tp.gather(x, 0).size(), tp.rank() == 0 ? 2 : 0);
  EXPECT_EQ(total(tp.reduce_scatter(x, {.dim = 1, .sizes = {1, 1}, .out = at::empty({2, 1})})), 32);
  EXPECT_EQ(total(tp.scatter({x, x}, 0)), 32);
  EXPECT_EQ(total(tp.all_to_all(x, {.send_sizes = {1, 1}, .recv_sizes = {1, 1}})), 32);
  const rankmesh::Pending<at::Tensor> pending = tp.ring_shift_async(x, {.shift = 1});
  pending.synchronize();
  EXPECT_TRUE(pending.ready());
  EXPECT_EQ(total(pending.wait()), 32);
}

TEST_F(Released, TransfersAndObjects) {
  const at::Tensor y = at::zeros({2, 2});
  tp.exchange({Transfer::send(x, tp.next()), Transfer::recv(y, tp.prev())}, {.timeout = 30s});
  EXPECT_EQ(total(y), 4);
  if (tp.rank() == 0) {
    tp.send(x * 2, 1);
    tp.send_dict({{"x", x}}, 1);
    tp.send_object(Celsius{20}, 1);
  } else {
    tp.recv(y, 0);
    EXPECT_EQ(total(y) + total(tp.recv_dict(0).at("x")), 12);
    EXPECT_EQ(tp.recv_object<Celsius>(0).degrees, 20);
  }
  EXPECT_EQ(tp.broadcast_dict({{"x", x}}, 0).size(), 1);
  EXPECT_THAT(tp.cpu().all_gather_object(tp.rank()), ElementsAre(0, 1));
  EXPECT_EQ(tp.gather_object(tp.rank(), 0).size(), tp.rank() == 0 ? 2 : 0);
  EXPECT_EQ(tp.scatter_object(std::vector{0, 1}, 0), tp.rank());
}

TEST_F(Released, HierarchyAutogradAndC10d) {
  const rankmesh::Hierarchy levels({pgs.node(), pgs.cross_node()});
  levels.all_reduce(x);
  std::vector<at::Tensor> tensors = {x};
  tp.torch()->allreduce(tensors)->wait();
  tp.backend()->allreduce(tensors)->wait();
  EXPECT_EQ(total(x), 64);

  namespace autograd = rankmesh::autograd;
  const at::Tensor part = autograd::copy_to_region(tp, x.requires_grad_());
  autograd::gather_from_region(tp, part, /*dim=*/1).sum().backward();
  EXPECT_EQ(total(x.grad()), 8);
}

TEST_F(Released, RemoteCalls) {
  struct Model {
    int step(int by) { return steps += by; }
    int steps = 0;
  } model;
  tp.serve("score", [](const at::Tensor& tensor, int k) { return tensor.sum() * k; });
  EXPECT_EQ(total(tp.call<at::Tensor>(1, "score", x, 3)), 12);
  EXPECT_EQ(total(tp.call_async<at::Tensor>(1, "score", {.timeout = 30s}, x, 3).wait()), 12);
  for (const auto& outcome : tp.call_all<at::Tensor>("score", x, 3))
    EXPECT_EQ(total(outcome.value()), 12);
  EXPECT_EQ(tp.remote("sum", [](const at::Tensor& tensor) { return total(tensor); })(x), 4);
  EXPECT_EQ(tp.remote("step", &Model::step, &model, {.peer = tp.next()})(2), 2);
  try {
    tp.call<at::Tensor>(0, "score", "no tensor");
    ADD_FAILURE();
  } catch (const rankmesh::RemoteError& error) {
    EXPECT_EQ(error.peer(), tp.ranks()[0]);
    EXPECT_EQ(error.function(), "score");
    EXPECT_NE(error.reason(), "");
  }
  pgs.close();
}

TEST_F(Released, Diagnostics) {
  pgs.set_timeout(30s);
  pgs.set_timing(true);
  pgs.set_checks({.mismatch = true, .nan = true});
  tp.connect();
  EXPECT_TRUE(tp.is_initialized() && tp.checks().nan && tp.timeout() == 30s);
  EXPECT_THROW(tp.all_reduce(at::ones({1 + tp.rank()})), rankmesh::MismatchError);
  EXPECT_THROW(tp.all_reduce(x * NAN), rankmesh::NanError);
  EXPECT_THROW(tp.broadcast(x, 2), rankmesh::ArgumentError);
  pgs.reset_trace();
  tp.barrier();
  EXPECT_EQ(tp.trace().at(0).operation, "barrier");
  EXPECT_THAT(pgs.dump_trace(), testing::HasSubstr("duration_ms"));
  if (tp.rank() == 0) {
    try {
      tp.barrier({.timeout = 200ms});
      ADD_FAILURE();
    } catch (const rankmesh::TimeoutError& error) {
      using enum rankmesh::Verdict::Cause;
      EXPECT_THAT(error.verdict().cause, testing::AnyOf(kCycle, kLate));
      EXPECT_THAT(error.verdict().culprits, testing::Contains(tp.ranks()[1]));
    }
  }
  tp.cpu().barrier();
  tp.abort();
  pgs.close_after_failure();
}

TEST(ReleasedBuilder, TakesAStoreForRanksThatAreThreads) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  const auto run = [&](int rank) {
    const auto pgs = ProcessGroupCollection::Builder(rankmesh::parse_spec("mesh: {tp: 2}"))
                         .store(store, rank, 2)
                         .device(at::kCPU)
                         .host("host" + std::to_string(rank))
                         .build();
    EXPECT_THAT(pgs.cross_node().all_gather_object(rank), ElementsAre(0, 1));
  };
  const std::jthread first(run, 0);
  const std::jthread second(run, 1);
}

}  // namespace
