#pragma once

#include <functional>
#include <string>

#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/support/tensors.h"

/// What a Group promises on every backend. A backend's harness provides on_every_rank.
namespace rankmesh::test {

/// Groups of 1, 2, 3, 4 and 5, most with their members out of order.
inline constexpr const char* kContractSpec = R"(
world_size: 5
groups:
  two: {ranks: [[3, 1], [0, 4]]}
  three: {ranks: [[4, 0, 2]]}
  four: {ranks: [[0, 2, 1, 4]]}
  levels: {split: four, sizes: [2, 2]}
runtime: {timeout: 90s}
)";

/// Runs `body` on each rank of kContractSpec.
void on_every_rank(const std::function<void(const ProcessGroupCollection&)>& body);

/// Runs `body` on this rank's groups of 1, 2, 3 and 5. All ranks draw the same random numbers.
inline void for_each_group(const std::function<void(const Group&, std::mt19937&)>& body) {
  on_every_rank([&](const ProcessGroupCollection& pgs) {
    for (const std::string name : {"tp", "two", "three", "world"}) {
      SCOPED_TRACE("group " + name);
      std::mt19937 random(name.size());
      if (pgs.has(name)) body(pgs[name], random);
    }
  });
}

/// Runs `body` with the mismatch and NaN checks on.
inline void for_each_checked_group(const std::function<void(const Group&, std::mt19937&)>& body) {
  on_every_rank([&](const ProcessGroupCollection& pgs) {
    pgs.set_checks({.mismatch = true, .nan = true});
    for (const std::string name : {"two", "world"}) {
      SCOPED_TRACE("group " + name);
      std::mt19937 random(name.size());
      if (pgs.has(name)) body(pgs[name], random);
    }
    pgs.set_checks({});
  });
}

/// This member's values, on the group's device.
inline at::Tensor mine(const Group& group, const Shape& shape, at::ScalarType dtype = at::kFloat) {
  return values_of(group.rank(), shape, dtype).to(group.device());
}

/// The sum of all members' values.
inline at::Tensor total_of(const Group& group, const Shape& shape) {
  return at::stack(values_of_all(group.size(), shape)).sum(0);
}

inline void expect_usable(const Group& group) {
  const at::Tensor tensor = mine(group, {3});
  group.all_reduce(tensor);
  EXPECT_TRUE(same(tensor, total_of(group, {3})));
}

}  // namespace rankmesh::test
