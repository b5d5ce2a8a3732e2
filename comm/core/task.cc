#include "rankmesh/comm/core/task.h"

#include <c10/core/ScalarType.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {

std::string describe_plainly(GlobalRank rank) {
  return fmt::format("rank {}", rank.value());
}

std::string GroupInfo::describe(int member) const {
  return describe_rank(ranks[member]);
}

std::string GroupInfo::describe(const std::vector<int>& members) const {
  return members.size() == 1 ? describe(members.front())
                             : "ranks " + ranks.select(Ranks(members)).to_string();
}

std::string GroupInfo::context(std::string_view operation) const {
  return fmt::format("{} {} on {}", name, operation, describe(rank));
}

std::string describe_tensor(at::ScalarType dtype, at::IntArrayRef shape) {
  return fmt::format("{}[{}]", c10::getDtypeNames(dtype).first, fmt::join(shape, ", "));
}

}  // namespace rankmesh::detail
