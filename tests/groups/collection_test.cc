#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/ranks.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

std::vector<int> members_by_asking(const Group& group, const ProcessGroupCollection& pgs) {
  return group.all_gather_object(pgs.rank().value());
}

TEST(Collection, CanBeFilledByHand) {
  const ProcessGroupCollection built = build("");
  ProcessGroupCollection pgs;
  EXPECT_THAT(pgs.names(), ElementsAre());
  pgs.set("tp", built.tp());
  pgs.set("pp", built.pp());
  EXPECT_EQ(pgs.tp(), built.tp());
  EXPECT_EQ(pgs["pp"], built.pp());
  EXPECT_NE(pgs.tp(), pgs.pp());
  EXPECT_FALSE(pgs.has("cp"));
  EXPECT_THAT([&] { std::ignore = pgs.cp(); },
              Raises<UnsetGroupError>("'cp' is unset", "filled by hand"));

  pgs.set("hcp", {built.dp(), built.cp(), built.ep()});
  pgs.set("hcp", {built.cp(), built.dp()});
  EXPECT_TRUE(pgs.has("hcp"));
  EXPECT_THAT(pgs.hcp(), ElementsAre(built.cp(), built.dp()));
  EXPECT_EQ(pgs["hcp.1"], built.dp());

  const ProcessGroupCollection copy = pgs;
  pgs.unset("hcp");
  EXPECT_THAT(pgs.names(), ElementsAre("pp", "tp"));
  EXPECT_TRUE(copy.has("hcp"));
  EXPECT_THAT([&] { std::ignore = pgs.plan(); }, Raises<Error>("filled by hand"));
  pgs.close();
}

TEST(Collection, AnUnsetGroupSaysWhy) {
  with_thread_ranks(
      "{mesh: {pp: 3}, groups: {ends: {ranks: [[2, 0]]}}}", [](const ProcessGroupCollection& pgs) {
        EXPECT_THAT([&] { std::ignore = pgs.hcp(); }, Raises<UnsetGroupError>("no mesh.hcp"));
        EXPECT_THAT([&] { std::ignore = pgs.inter_dist_opt(); },
                    Raises<UnsetGroupError>("optimizer_instances is 1"));
        EXPECT_THAT([&] { pgs["edns"]; }, Raises<UnsetGroupError>("did you mean 'ends'"));
        EXPECT_EQ(pgs.intra_dp_cp(), pgs.dp_cp());
        EXPECT_NE(pgs.dp(), pgs.dp_cp());
        EXPECT_EQ(pgs.has("embd"), pgs.is_first_stage() || pgs.is_last_stage());
        if (pgs.coordinates().pp == 1) {
          EXPECT_THAT([&] { std::ignore = pgs.embd(); },
                      Raises<UnsetGroupError>("rank 1 (pp 1)", "stages [0, 2]"));
        } else {
          EXPECT_THAT(members_by_asking(pgs["ends"], pgs), ElementsAre(2, 0));
        }
      });
}

TEST(Collection, OnlyMembersCallNewGroup) {
  with_thread_ranks("world_size: 4", [](ProcessGroupCollection& pgs) {
    const int rank = pgs.rank().value();
    EXPECT_THAT([&] { pgs.new_group("x", {(rank + 1) % 4}); },
                Raises<ArgumentError>("only members call"));
    EXPECT_THAT([&] { pgs.new_group("x", {rank, 4}); }, Raises<ArgumentError>("no rank 4"));
    EXPECT_THAT([&] { pgs.new_group("x", {rank, rank}); }, Raises<ArgumentError>("listed twice"));
    EXPECT_THAT([&] { pgs.new_group("tp", {rank}); }, Raises<ArgumentError>("built-in"));
    if (rank != 1) {
      EXPECT_THAT(members_by_asking(pgs.new_group("trio", {3, 0, 2}), pgs), ElementsAre(3, 0, 2));
    }
    const std::vector<int> pair = {rank % 2, (rank % 2) + 2};
    pgs.new_group("pair", pair, {.timeout = 20s});
    EXPECT_EQ(members_by_asking(pgs["pair"].cpu(), pgs), pair);
    EXPECT_EQ(pgs["pair"].timeout(), 20s);
    EXPECT_THAT([&] { pgs.new_group("pair", pair); }, Raises<ArgumentError>("taken"));
  });
}

TEST(Collection, NodesComeFromTheRealHosts) {
  const auto body = [](const ProcessGroupCollection& pgs) {
    const int rank = pgs.rank().value();
    EXPECT_THAT(members_by_asking(pgs.node(), pgs), ElementsAre(rank % 2, (rank % 2) + 2));
    EXPECT_THAT(members_by_asking(pgs.cross_node(), pgs),
                ElementsAre(rank / 2 * 2, (rank / 2 * 2) + 1));
    const Hierarchy hierarchy({pgs.node(), pgs.cross_node()});
    EXPECT_TRUE(same(hierarchy.all_gather(values_of(rank, {2})), at::cat(values_of_all(4, {2}))));
    EXPECT_TRUE(same(hierarchy.reduce_scatter(values_of(rank, {8})),
                     pgs.world().reduce_scatter(values_of(rank, {8}))));
  };
  with_thread_ranks("world_size: 4", body, {"a", "b", "a", "b"});
}

TEST(Collection, UnequalNodesAreNoHierarchy) {
  const auto body = [](const ProcessGroupCollection& pgs) {
    EXPECT_THAT([&] { Hierarchy({pgs.node(), pgs.cross_node()}); },
                Raises<MismatchError>("do not form a grid"));
  };
  with_thread_ranks("world_size: 3", body, {"a", "a", "b"});
}

TEST(Collection, TimeoutsReachTheBackend) {
  with_thread_ranks(
      "{mesh: {tp: 2}, groups: {tp: {timeout: 45s}}, runtime: {timeout: 50s, cpu_backend: gloo}}",
      [](const ProcessGroupCollection& pgs) {
        const auto backends = [](const Group& group) {
          return group.backend()->getBackendOptions()->timeout;
        };
        EXPECT_EQ(pgs.tp().backend()->getBackendName(), "gloo");
        EXPECT_EQ(backends(pgs.tp()), 45s);
        EXPECT_EQ(backends(pgs.tp().cpu()), 45s);
        EXPECT_EQ(backends(pgs.world()), 50s);
        EXPECT_NE(pgs.tp().backend(), pgs.tp().cpu().backend());
        EXPECT_FALSE(pgs.dp().backend());
        pgs.set_timeout(55s);
        EXPECT_EQ(backends(pgs.tp()), 55s);
        EXPECT_EQ(pgs.mp().cpu().timeout(), 55s);
      });
}

TEST(Collection, GroupsWithEqualMembersAndOptionsMayBeOne) {
  const std::string spec =
      "mesh: {tp: 2, dp: 2}\ngroups: {mp: {timeout: 20s}, tp: {within_node: true}}";
  with_thread_ranks(spec,
                    [](const ProcessGroupCollection& pgs) { EXPECT_NE(pgs.dp_cp(), pgs.dp()); });
  with_thread_ranks(spec + "\nruntime: {share_communicators: true}",
                    [](const ProcessGroupCollection& pgs) {
                      EXPECT_EQ(pgs.dp_cp(), pgs.dp());
                      EXPECT_EQ(pgs.tp_cp(), pgs.tp());
                      EXPECT_EQ(pgs.tp_dp(), pgs.world());
                      EXPECT_NE(pgs.mp(), pgs.tp());
                      EXPECT_NE(pgs.pp(), pgs.cp());
                      pgs.connect();
                      EXPECT_EQ(pgs.dp_cp().all_gather_object(1).size(), 2);
                    });
}

TEST(Collection, EagerConnectsAtBuild) {
  with_thread_ranks("{mesh: {tp: 2}, runtime: {connect: eager}}",
                    [](const ProcessGroupCollection& pgs) { EXPECT_TRUE(pgs.is_initialized()); });
}

TEST(Collection, ClosingIsIdempotentAndFinal) {
  with_thread_ranks("mesh: {tp: 2}", [](const ProcessGroupCollection& pgs) {
    const at::Tensor tensor = at::ones({2});
    const Pending<void> pending = pgs.tp().all_reduce_async(tensor);
    pgs.close();
    pgs.close();
    pending.wait();
    EXPECT_TRUE(same(tensor, at::full({2}, 2.0F)));
    EXPECT_THAT([&] { pgs.tp().barrier(); }, Raises<AbortedError>("closed"));
  });
}

}  // namespace
}  // namespace rankmesh::test
