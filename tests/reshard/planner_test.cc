// Plans for whole groups on one thread, and checks the routes without moving any data.

#include "rankmesh/reshard/planner.h"

#include <deque>
#include <set>

#include "rankmesh/tests/support/layouts.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/tensors.h"

namespace rankmesh::test {
namespace {

using namespace detail::reshard;  // NOLINT(google-build-using-namespace)

struct Member {
  int node = 0;
  std::vector<ShardMeta> sources;
  std::vector<ShardMeta> targets;
  Routes routes;
};

void plan_together(std::vector<Member>& members) {
  const int size = static_cast<int>(members.size());
  std::deque<detail::GroupInfo> groups;
  std::deque<Planner> planners;
  for (int rank = 0; const Member& member : members) {
    groups.push_back(
        {.name = "g", .ranks = Ranks::range(0, size), .rank = rank++, .node = member.node});
    planners.emplace_back(groups.back(), member.sources, member.targets);
  }
  const auto to_all = [&](const auto& step) {
    Messages messages;
    for (int rank = 0; rank < size; ++rank) messages.push_back(step(rank));
    return messages;
  };
  const auto to_each = [&](const auto& step) {
    std::vector<Messages> inboxes(size);
    for (int rank = 0; rank < size; ++rank) {
      for (int to = 0; std::string& message : step(rank))
        inboxes[to++].push_back(std::move(message));
    }
    return inboxes;
  };
  const auto registrations = to_each([&](int rank) { return planners[rank].register_sources(); });
  const auto indexes =
      to_all([&](int rank) { return planners[rank].index_sources(registrations[rank]); });
  const auto demands = to_all([&](int rank) { return planners[rank].demand(indexes); });
  const auto requests = to_each([&](int rank) { return planners[rank].request(demands); });
  for (int rank = 0; rank < size; ++rank)
    members[rank].routes = planners[rank].finish(requests[rank]);
}

std::vector<Piece> listed(const Pieces& pieces) {
  std::vector<Piece> list;
  pieces.for_each([&](const Piece& piece) { list.push_back(piece); });
  return list;
}

std::vector<Member> random_members(std::mt19937& random) {
  std::vector<Member> members(1 + (random() % 9));
  for (Member& member : members) member.node = static_cast<int>(random() % 3);
  for (auto tensor = 1 + (random() % 4); tensor > 0; --tensor) {
    Shape shape = random_shape(random);
    if (!shape.empty()) shape[0] *= 3;
    for (const auto side : {&Member::sources, &Member::targets}) {
      const at::ScalarType dtype = std::array{at::kHalf, at::kFloat, at::kDouble}[random() % 3];
      for (const auto& [box, owner] :
           random_layout(random, shape, static_cast<int>(members.size()))) {
        if (side == &Member::sources || random() % 4 > 0)
          (members[owner].*side).push_back({std::to_string(tensor), shape, dtype, box});
      }
    }
  }
  return members;
}

/// Returns the members that hold at least one element of `box`.
std::set<int> holders_of(const std::vector<Member>& members, const std::string& name,
                         const Box& box) {
  std::set<int> holders;
  for (int rank = 0; rank < std::ssize(members); ++rank) {
    for (const ShardMeta& source : members[rank].sources) {
      if (source.name == name && !intersection(source.box, box).empty()) holders.insert(rank);
    }
  }
  return holders;
}

void expect_right_plan(const std::vector<Member>& members, int rank) {
  const Member& self = members[rank];
  std::vector<std::set<std::int64_t>> filled(self.targets.size());
  std::set<std::pair<std::string, std::int64_t>> arrived;
  for (const auto& [sender, route] : self.routes.receives) {
    const std::vector<Piece> sent = listed(members[sender].routes.sends.at(rank));
    const std::vector<Piece> received = listed(route);
    ASSERT_EQ(sent.size(), received.size());
    for (std::size_t i = 0; i < sent.size(); ++i) {
      const Box& box = received[i].box;
      const ShardMeta& source = members[sender].sources[sent[i].shard];
      const ShardMeta& target = self.targets[received[i].shard];
      ASSERT_TRUE(sent[i].box == box && source.box.contains(box) && target.box.contains(box));
      ASSERT_EQ(source.name, target.name);
      ASSERT_EQ(sent[i].dtype, received[i].dtype);
      ASSERT_EQ(c10::elementSize(sent[i].dtype),
                std::min(c10::elementSize(source.dtype), c10::elementSize(target.dtype)));
      for (const std::int64_t index : indices_in(box, target.shape)) {
        ASSERT_TRUE(arrived.emplace(target.name, index).second) << "an element came twice";
        filled[received[i].shard].insert(index);
      }
      for (const int holder : holders_of(members, target.name, box)) {
        ASSERT_TRUE(holder != rank || sender == rank) << "it had this itself";
        ASSERT_TRUE(members[holder].node != self.node || members[sender].node == self.node)
            << "its node had this";
      }
    }
  }
  for (const auto& [from, to, box] : self.routes.repeats) {
    for (const std::int64_t index : indices_in(box, self.targets[to].shape))
      ASSERT_TRUE(filled[from].contains(index) && filled[to].insert(index).second);
  }
  for (std::size_t shard = 0; shard < filled.size(); ++shard)
    ASSERT_EQ(filled[shard].size(), self.targets[shard].box.numel());
  for (const auto& [receiver, route] : self.routes.sends)
    ASSERT_TRUE(members[receiver].routes.receives.contains(rank));
}

TEST(Planner, EveryElementArrivesOnceFromTheNearestHolder) {
  for (int seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    std::vector<Member> members = random_members(random);
    plan_together(members);
    for (int rank = 0; rank < std::ssize(members); ++rank) expect_right_plan(members, rank);
  }
}

TEST(Planner, ReplicasSendEqualSharesWhateverTheTensorsAndReceivers) {
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const int replicas = 2 + static_cast<int>(random() % 6);
    const int receivers = 1 + static_cast<int>(random() % 6);
    std::vector<Member> members(replicas + receivers);
    for (auto tensor = 1 + (random() % 5); tensor > 0; --tensor) {
      const Shape shape = {1 + static_cast<std::int64_t>(random() % 40), 4096};
      const std::string name = std::to_string(tensor);
      for (int rank = 0; rank < replicas; ++rank)
        members[rank].sources.push_back({name, shape, at::kFloat, Box::whole(shape)});
      for (const auto& [box, owner] : random_layout(random, shape, receivers))
        members[replicas + owner].targets.push_back({name, shape, at::kFloat, box});
    }
    plan_together(members);
    std::vector<std::int64_t> loads(replicas);
    std::size_t pairs = 0;
    for (int rank = 0; rank < replicas; ++rank) {
      for (const auto& [receiver, route] : members[rank].routes.sends) loads[rank] += route.bytes();
      pairs += members[rank].routes.sends.size();
    }
    // Each piece is rounded up to a slot.
    EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), 32 * kSlotBytes)
        << "seed " << seed;
    EXPECT_LT(pairs, replicas + receivers) << "seed " << seed;
  }
}

TEST(Rounds, NoneMovesMoreThanAMemberAllows) {
  constexpr std::int64_t kBytes = 320;
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<Member> members = random_members(random);
    plan_together(members);
    for (const Member& member : members) {
      const Rounds rounds(Rounds::needed(member.routes, kBytes) + (seed % 3));
      for (const auto* side : {&member.routes.sends, &member.routes.receives}) {
        std::int64_t buffer = 0;
        for (const auto& [peer, route] : *side) {
          buffer += rounds.most_bytes(route);
          Pieces::Reader reader(route);
          std::int64_t moved = 0;
          for (std::int64_t round = 0; round < rounds.count(); ++round) {
            const std::int64_t before = moved;
            reader.read_to(rounds.end_of(round, route),
                           [&](const Piece& piece) { moved += piece.bytes(); });
            ASSERT_LE(moved - before, rounds.most_bytes(route)) << "seed " << seed;
          }
          ASSERT_EQ(moved, route.bytes()) << "seed " << seed;
        }
        ASSERT_LE(buffer, kBytes) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace rankmesh::test
