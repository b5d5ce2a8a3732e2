#include <thread>

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
ProcessGroupCollection build_on(const c10::intrusive_ptr<c10d::Store>& store,
                                const std::string& spec, int rank, int world) {
  return Builder(parse_spec(spec)).store(store, rank, world).device(at::kCPU).build();
}

TEST(Startup, WithoutALauncherOnlyOneRankWorks) {
  EXPECT_THAT(build("").world().all_gather_object(7), ElementsAre(7));
  EXPECT_THAT([] { build("mesh: {tp: 2, pp: 2}"); },
              Raises<SetupError>("needs 4 ranks", "rankmesh run", "torchrun"));
}

TEST(Startup, WhatIsNotThereIsAnErrorAndNoFallback) {
  on_processes(1, [](int /*rank*/) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    EXPECT_TRUE(build("runtime: {device: auto}").device().is_cpu());
    EXPECT_THAT([] { build("runtime: {device: cuda}"); },
                Raises<SetupError>("<spec>:1:19", "the device is cuda, but"));
    EXPECT_THAT([] { build("runtime: {cpu_backend: mpi}"); }, Raises<SetupError>("no MPI backend"));
  });
  EXPECT_THAT(
      [] { build_on(c10::make_intrusive<c10d::HashStore>(), "runtime: {interface: eth99}", 0, 2); },
      Raises<SetupError>("no interface 'eth99'", "lo (127.0.0.1)"));
}

TEST(Startup, EveryRankLearnsWhichKeyDiffers) {
  on_processes(4, [](int rank) {
    EXPECT_THAT([&] { build(rank == 2 ? "mesh: {tp: 4}" : "mesh: {TP: '2'}"); },
                Raises<SetupError>("mesh.tp is 2 on ranks 0-1, 3, but 4 on rank 2"));
  });
}

TEST(Startup, EveryRankLearnsOfDifferentWorldSizes) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  on_threads(2, [&](int rank) {
    EXPECT_THAT([&] { build_on(store, "runtime: {timeout: 1s}", rank, 2 + rank); },
                Raises<SetupError>("world_size is 2 on rank 0, but 3 on rank 1"));
  });
}

TEST(Startup, EveryProcessLearnsOfADuplicateRank) {
  for (const std::vector<int>& claims : {std::vector{0, 1, 1, 3}, std::vector{0, 0, 2, 3}}) {
    on_processes(4, [&](int process) {
      setenv("RANK", std::to_string(claims[process]).c_str(), 1);
      EXPECT_THAT([] { build("runtime: {timeout: 20s}"); },
                  Raises<SetupError>("2 processes claim to be rank " + std::to_string(claims[1]),
                                     "rank " + std::to_string(claims[1] + 1) + " never arrived"));
    });
  }
}

TEST(Startup, AStrayRankVariableIsFoundOut) {
  on_processes(3, [](int /*process*/) {
    setenv("RANK", "0", 1);
    EXPECT_THAT([] { build("runtime: {timeout: 20s}"); },
                Raises<SetupError>("3 processes claim to be rank 0", "ranks 1-2 never arrived"));
  });
}

TEST(Startup, EveryRankLearnsWhoNeverArrived) {
  on_processes(4, [](int rank) {
    if (rank == 2) return;
    EXPECT_THAT([] { build("runtime: {timeout: 2s}"); },
                Raises<TimeoutError>("rank 2 never arrived within 2s"));
  });
  on_processes(2, [](int rank) {
    if (rank == 0) return;
    EXPECT_THAT([] { build("runtime: {timeout: 500ms}"); },
                Raises<TimeoutError>("rank 0, which hosts it, never arrived", "127.0.0.1:"));
  });
}

TEST(Startup, ARestartIgnoresWhatADeadAttemptLeftInTheStore) {
  const std::string path = testing::TempDir() + "/restart.store";
  const auto open = [&] { return c10::make_intrusive<c10d::FileStore>(path, -1); };
  // Rank 1 arrives, with another spec at that, and dies waiting.
  on_processes(
      2,
      [&](int rank) {
        if (rank == 1) build_on(open(), "mesh: {pp: 2}", 1, 2);
        open()->wait({"rankmesh/0/arrived"});
      },
      1);
  on_processes(2, [&](int rank) {
    std::this_thread::sleep_for(rank * 300ms);
    EXPECT_THAT(build_on(open(), "{mesh: {tp: 2}, runtime: {timeout: 20s}}", rank, 2)
                    .tp()
                    .all_gather_object(rank),
                ElementsAre(0, 1));
  });
}

TEST(Startup, AFailedBuildDoesNotSpoilTheNext) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  on_threads(2, [&](int rank) {
    EXPECT_THROW(build_on(store, rank == 0 ? "mesh: {tp: 2}" : "mesh: {pp: 2}", rank, 2),
                 SetupError);
    EXPECT_THAT(build_on(store, "mesh: {tp: 2}", rank, 2).tp().all_gather_object(rank),
                ElementsAre(0, 1));
  });
}

}  // namespace
}  // namespace rankmesh::test
