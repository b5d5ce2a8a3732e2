#include "rankmesh/comm/core/task.h"

#include <c10/core/ScalarType.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {

std::string GroupInfo::describe(int member) const {
  return mesh ? mesh->describe(ranks[member]) : fmt::format("rank {}", ranks[member].value());
}

std::string GroupInfo::describe(const std::vector<int>& members) const {
  return members.size() == 1 ? describe(members.front())
                             : "ranks " + ranks.select(Ranks(members)).to_string();
}

std::string GroupInfo::context(std::string_view operation) const {
  return fmt::format("{} {} on {}", name, operation, describe(rank));
}

std::string Call::signature() const {
  std::vector<std::string> parts;
  for (const at::Tensor& tensor : uniform) {
    parts.push_back(describe_tensor(tensor.scalar_type(), tensor.sizes()) +
                    (tensor.is_cpu() ? "" : " on the GPU"));
  }
  if (op) parts.emplace_back(op->name());
  if (root) parts.push_back(fmt::format("root {}", *root));
  if (!detail.empty()) parts.push_back(detail);
  return fmt::format("{}({})", operation, fmt::join(parts, ", "));
}

bool transfers_match(std::string_view one, std::string_view other) {
  constexpr std::size_t kVerb = std::string_view("send").size();
  return one.substr(kVerb) == other.substr(kVerb);
}

std::string describe_tensor(at::ScalarType dtype, at::IntArrayRef shape) {
  return fmt::format("{}[{}]", c10::getDtypeNames(dtype).first, fmt::join(shape, ", "));
}

}  // namespace rankmesh::detail
