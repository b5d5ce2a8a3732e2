#include <map>
#include <optional>
#include <tuple>

#include "rankmesh/tests/contract/contract.h"

namespace rankmesh::test {
namespace {

using Record = std::map<std::string, std::tuple<std::vector<int>, std::optional<double>, bool>>;

/// The object's length grows with `padding`, until it no longer fits in one round.
Record record_of(int member, int padding) {
  return {
      {std::string("a\0b", 3), {std::vector<int>(padding * member, member), std::nullopt, true}},
      {"é", {{}, member + 0.5, false}}};
}

TEST(Objects, SmallAndLargeValuesTravelEveryWay) {
  for_each_group([](const Group& group, std::mt19937&) {
    for (const int padding : {0, 3, 200, 5000}) {
      const int root = group.size() - 1;
      std::vector<Record> all;
      for (int member = 0; member < group.size(); ++member)
        all.push_back(record_of(member, padding));
      const Record& own = all[group.rank()];
      const std::vector<Record> at_root = group.rank() == root ? all : std::vector<Record>();
      EXPECT_EQ(group.all_gather_object(own), all);
      EXPECT_EQ(group.broadcast_object(own, root), all[root]);
      EXPECT_EQ(group.gather_object_async(own, root).wait(), at_root);
      EXPECT_EQ(group.scatter_object_async(at_root, root).wait(), own);
      if (group.size() == 1) continue;
      const Pending<void> sent = group.send_object_async(own, group.next());
      EXPECT_EQ(group.recv_object<Record>(group.prev()), all[group.prev()]);
      sent.wait();
    }
  });
}

TEST(Objects, TensorsInsideKeepTheirKindOfDevice) {
  for_each_group([](const Group& group, std::mt19937&) {
    const auto all = group.all_gather_object(
        std::pair(mine(group, {2, 3}).t(), values_of(group.rank(), {1, 0}, at::kChar)));
    for (int member = 0; member < group.size(); ++member) {
      EXPECT_TRUE(same(all[member].first, values_of(member, {2, 3}).t()));
      EXPECT_EQ(all[member].first.device(), group.device());
      EXPECT_TRUE(same(all[member].second, values_of(member, {1, 0}, at::kChar)));
      EXPECT_TRUE(all[member].second.is_cpu());
    }
  });
}

TEST(Objects, AValueOfAnotherTypeIsAnErrorThatHarmsNothing) {
  for_each_group([](const Group& group, std::mt19937&) {
    EXPECT_EQ(group.broadcast_object(Value(std::vector<std::int64_t>{4, 5}), 0).toIntVector(),
              (std::vector<std::int64_t>{4, 5}));
    EXPECT_THAT([&] { group.all_gather_object(Value(at::Device(at::kCPU))); },
                Raises<ArgumentError>(group.name(), "cannot travel"));
    if (group.rank() == 1) group.send_object("text", 0);
    if (group.rank() == 0 && group.size() > 1) {
      EXPECT_THAT([&] { group.recv_object<int>(1); },
                  Raises<MismatchError>("expected an integer", "string"));
    }
    expect_usable(group);
  });
}

}  // namespace
}  // namespace rankmesh::test
