// What is particular to MPI. Each case needs processes of its own, so mpirun starts one at a time.

#include <mpi.h>

#include <thread>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kOnMpi = "runtime: {device: cpu, cpu_backend: mpi, timeout: 2m}";

TEST(Mpi, LivesWithAProgramThatUsesItToo) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  int own = -1;
  MPI_Request anything = MPI_REQUEST_NULL;
  MPI_Irecv(&own, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &anything);
  int next = 0;
  for (int round = 0; round < 2; ++round) {
    const ProcessGroupCollection pgs = build(kOnMpi);
    next = pgs.dp().next();
    EXPECT_TRUE(same(pgs.dp().ring_shift(values_of(next, {3})), values_of(pgs.dp().rank(), {3})));
    pgs.dp().barrier();
  }
  const int message = 42;
  MPI_Send(&message, 1, MPI_INT, next, 0, MPI_COMM_WORLD);
  MPI_Wait(&anything, MPI_STATUS_IGNORE);
  EXPECT_EQ(own, 42);
  MPI_Finalize();
  EXPECT_THAT([] { build(kOnMpi); }, Raises<SetupError>("MPI_Finalize"));
}

TEST(Mpi, RefusesOneThatIsInitialisedForASingleThread) {
  MPI_Init(nullptr, nullptr);
  EXPECT_THAT([] { build(kOnMpi); }, Raises<SetupError>("MPI_THREAD_MULTIPLE"));
  MPI_Finalize();
}

TEST(Mpi, OnlyMembersConnectAndTimeoutsHold) {
  ProcessGroupCollection pgs = build(kOnMpi);
  if (pgs.rank().value() > 0) {
    const Group pair = pgs.new_group("pair", {2, 1});
    const at::Tensor x = pair.ring_shift(pair.all_gather(values_of(pair.rank(), {2})));
    EXPECT_TRUE(same(x, at::cat(values_of_all(2, {2}))));
    pair.cpu().ring_shift(x);
    if (pair.rank() == 0) {
      EXPECT_THAT([&] { pair.all_reduce(x, {.timeout = 500ms}); },
                  Raises<TimeoutError>("500ms", "rank 1"));
      EXPECT_THAT([&] { pair.cpu().recv(x, 1, {.timeout = 500ms}); },
                  Raises<TimeoutError>("500ms"));
    }
  }
  EXPECT_THAT(pgs.world().all_gather_object(pgs.rank().value()), testing::ElementsAre(0, 1, 2));
}

TEST(Mpi, KeepsNansAndTellsMembersThatDisagree) {
  const ProcessGroupCollection pgs = build(kOnMpi);
  const Group dp = pgs.dp();
  for (const char* op : {"min", "max"}) {
    const at::Tensor x = at::ones({dp.size()});
    x[dp.rank()] = NAN;
    dp.all_reduce(x, {.op = op});
    EXPECT_TRUE(x.isnan().all().item<bool>());
  }
  const at::Tensor x = at::ones({4}, dp.rank() == 0 ? at::kHalf : at::kBFloat16);
  EXPECT_THAT([&] { dp.all_reduce(x); }, Raises<PeerError>("(float16[4]", "bfloat16[4]"));
  if (dp.rank() == 0) {
    dp.cpu().send(x, 1);
  } else {
    EXPECT_THAT([&] { dp.cpu().recv(x, 0); },
                Raises<PeerError>("send(float16[4]", "recv(bfloat16[4]"));
  }
  pgs.world().barrier();
}

TEST(Mpi, TakesMoreElementsThanAnIntCounts) {
  const ProcessGroupCollection pgs = build(kOnMpi);
  const Group dp = pgs.dp();
  const at::Tensor large = at::full({(std::int64_t{1} << 31) + 5}, dp.rank() + 1, at::kByte);
  const auto expect_all = [&](int value) {
    const auto [least, most] = large.aminmax();
    EXPECT_EQ(std::pair(least.item<int>(), most.item<int>()), std::pair(value, value));
  };
  dp.all_reduce(large);
  expect_all(3);
  dp.broadcast(large.fill_(dp.rank() + 4), 1);
  expect_all(5);
  if (dp.rank() == 0) {
    dp.send(large.fill_(6), 1);
  } else {
    dp.recv(large, 0);
  }
  expect_all(6);
}

TEST(Mpi, RefusesATagPastItsBound) {
  const ProcessGroupCollection pgs = build(kOnMpi);
  pgs.set_checks({.mismatch = true});
  const auto transfer = [&](int tag) {
    Tensors tensors = {values_of(pgs.dp().rank(), {2})};
    const auto torch = pgs.dp().torch();
    (torch->getRank() == 0 ? torch->send(tensors, 1, tag) : torch->recv(tensors, 0, tag))->wait();
    return tensors[0];
  };
  EXPECT_THAT([&] { transfer(16'384); }, Raises<ArgumentError>("16383", "MPI_TAG_UB"));
  EXPECT_TRUE(same(transfer(16'383), values_of(0, {2})));
}

}  // namespace
}  // namespace rankmesh::test

/// Through the profiling interface, makes this an MPI with the fewest tags that the standard
/// allows.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int MPI_Comm_get_attr(MPI_Comm comm, int key, void* value, int* found) {
  static int least_bound = 32'767;
  const int code = PMPI_Comm_get_attr(comm, key, value, found);
  if (key == MPI_TAG_UB) *static_cast<int**>(value) = &least_bound;
  return code;
}

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
