#include "rankmesh/comm/core/outline.h"

#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {
namespace {

Outline::List outline_each(const Tensors& tensors, std::size_t most) {
  Outline::List list;
  for (std::size_t i = 0; i < std::min(most, tensors.size()); ++i)
    list.push_back(
        {tensors[i].scalar_type(), !tensors[i].is_cpu(), c10::DimVector(tensors[i].sizes())});
  return list;
}

}  // namespace

Outline::Outline(const Call& call, std::size_t most)
    : operation(call.operation),
      sent(outline_each(call.sent, most)),
      written(outline_each(call.written, most)),
      uniform(outline_each(call.uniform, most)),
      root(call.root),
      op(call.op),
      detail(call.detail) {}

std::string Outline::signature() const {
  std::vector<std::string> parts;
  for (const auto& [dtype, on_device, shape] : uniform)
    parts.push_back(describe_tensor(dtype, shape) + (on_device ? " on the GPU" : ""));
  if (op) parts.emplace_back(op->name());
  if (root) parts.push_back(fmt::format("root {}", *root));
  if (!detail.empty()) parts.push_back(detail);
  return fmt::format("{}({})", operation, fmt::join(parts, ", "));
}

bool transfers_match(std::string_view one, std::string_view other) {
  constexpr std::size_t kVerb = std::string_view("send").size();
  return one.substr(kVerb) == other.substr(kVerb);
}

}  // namespace rankmesh::detail
