// Counts allocations, which do not depend on the machine's load as time does.

#include <cstdlib>
#include <new>

#include <gtest/gtest.h>

#include "rankmesh/tests/topology/tables.h"

namespace {
std::size_t allocated_bytes = 0;
}  // namespace

void* operator new(std::size_t bytes) {
  allocated_bytes += bytes;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace rankmesh::test {
namespace {

std::size_t bytes_for_one_rank(int world_size) {
  const Spec spec = parse_spec(R"(
    mesh: {tp: 2, cp: 2, hcp: [2, 1], pp: 2, ep: 2, optimizer_instances: 2}
    groups: {tp: {within_node: true}, hsdp: {split: dp_cp, sizes: [2, auto]}, ends: {ranks: [[15, 0]]}}
    cluster: {ranks_per_node: 8})");
  const std::size_t before = allocated_bytes;
  const Plan plan(spec, world_size);
  const GlobalRank rank(world_size - 2);
  for (const std::string& name : plan.group_names()) {
    if (const auto members = plan.group_of(name, rank)) {
      EXPECT_EQ((*members)[members->index_of(rank).value()], rank) << name;
    }
  }
  return allocated_bytes - before;
}

TEST(Cost, OneRanksPlanIsTheSameForAnyWorld) {
  bytes_for_one_rank(16);
  const std::size_t small = bytes_for_one_rank(16);
  EXPECT_GT(small, 0);
  EXPECT_EQ(bytes_for_one_rank(1 << 20), small);
  EXPECT_EQ(bytes_for_one_rank(kMaxWorldSize), small);
}

}  // namespace
}  // namespace rankmesh::test
