// What is particular to CPU groups that span nodes. tests/contract/ has the rest.

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include <ATen/CPUGeneratorImpl.h>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

/// Runs one process for each letter, on the node of that name.
void on_nodes(const std::string& nodes, const std::function<void(int rank)>& body,
              const std::set<int>& victims = {}) {
  const auto placed = [&](int rank) {
    setenv("RANKMESH_HOST", nodes.substr(rank, 1).c_str(), 1);
    body(rank);
  };
  on_processes(static_cast<int>(nodes.size()), placed, victims, std::chrono::minutes(2));
}

constexpr const char* kPatientCpuJob = "runtime: {device: cpu, timeout: 10m}";

class AcrossNodes : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Placed, AcrossNodes, testing::Values("aabb", "abaccb", "abbbc"));

TEST_P(AcrossNodes, EveryCollectiveHasGloosBitsAtEverySize) {
  on_nodes(GetParam(), [](int rank) {
    const ProcessGroupCollection by_leaders = build(kPatientCpuJob);
    const ProcessGroupCollection on_gloo = build(kPatientCpuJob, CpuBackend::kGloo);
    const int size = by_leaders.world().size();
    const auto generator = at::make_generator<at::CPUGeneratorImpl>(rank);
    for (const at::ScalarType dtype : {at::kBFloat16, at::kFloat, at::kInt}) {
      // These lie on both sides of the limits of one round.
      for (const std::int64_t each : {0, 1, 999, 4096, 4097, 16'384, 16'385, 70'001}) {
        SCOPED_TRACE(c10::str(dtype, " ", each));
        const at::Tensor own = (at::randn({each * size}, generator) * 1000).to(dtype);
        const auto results = [&](const Group& group) {
          Tensors found = {own.clone(), own.clone(), group.reduce_scatter(own),
                           group.all_gather(own), group.all_to_all(own)};
          group.all_reduce(found[0]);
          group.reduce(found[1], size - 1);
          for (int root = 0; root < size; ++root)
            group.broadcast(found.emplace_back(own.clone()), root);
          return found;
        };
        const Tensors ours = results(by_leaders.dp());
        const Tensors gloos = results(on_gloo.dp());
        for (std::size_t i = 0; i < ours.size(); ++i)
          EXPECT_TRUE(at::equal(ours[i], gloos[i])) << i;
      }
    }
  });
}

TEST(GroupAcrossNodes, OnlyLeadersConnectUntilACallNeedsEveryMember) {
  on_nodes("aabb", [](int rank) {
    const ProcessGroupCollection pgs = build(kPatientCpuJob);
    const Group dp = pgs.dp();
    const std::string text(100'000 + rank, 'x');
    dp.barrier();
    dp.all_reduce(at::ones({100}));
    dp.all_reduce(at::ones({1 << 20}, at::kLong));
    dp.broadcast(at::ones({1 << 20}), 3);
    EXPECT_EQ(dp.broadcast_object(text, 1).size(), 100'001);
    EXPECT_EQ(dp.all_gather_object(text).at(3).size(), 100'003);
    EXPECT_EQ(dp.gather_object(rank, 1).size(), rank == 1 ? 4 : 0);
    const auto has_gloo = [] {
      return std::ranges::any_of(std::filesystem::directory_iterator("/proc/self/task"),
                                 [](const auto& task) {
                                   std::string name;
                                   std::ifstream(task.path() / "comm") >> name;
                                   return name.find("gloo") != std::string::npos;
                                 });
    };
    EXPECT_EQ(has_gloo(), rank % 2 == 0);
    dp.all_reduce(at::ones({1 << 20}));
    EXPECT_TRUE(has_gloo());
  });
}

TEST(GroupAcrossNodes, MembersInDifferentCallsAreToldAndKeepTheirValues) {
  for (const int odd : {1, 2, 4}) {
    for (const bool is_connected : {false, true}) {
      on_nodes("aabbc", [&](int rank) {
        const ProcessGroupCollection pgs = build(kPatientCpuJob);
        if (is_connected) pgs.dp().connect();
        const at::Tensor tensor = at::ones({rank == odd ? 500'000 : 4});
        EXPECT_THAT([&] { pgs.dp().all_reduce(tensor); },
                    Raises<PeerError>("different calls", "float32[500000]"));
        EXPECT_TRUE(same(tensor, at::ones_like(tensor)));
      });
    }
  }
}

TEST(GroupAcrossNodes, AKilledLeaderOrMemberIsNamedOnEveryNode) {
  for (const int victim : {2, 3}) {
    const auto body = [&](int rank) {
      const ProcessGroupCollection pgs = build(kPatientCpuJob);
      const auto barriers = [&] {
        pgs.dp().barrier();
        if (rank == victim) std::raise(SIGKILL);
        pgs.dp().barrier();
      };
      EXPECT_THAT(barriers, Raises<PeerError>(c10::str("rank ", victim)));
    };
    on_nodes("aabbcc", body, {victim});
  }
}

}  // namespace
}  // namespace rankmesh::test
