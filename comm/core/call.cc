#include "rankmesh/comm/core/call.h"

#include <c10/core/ScalarType.h>
#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {

std::string GroupInfo::context(Operation operation) const {
  return fmt::format("{} {} on {}", name, name_of(operation), describe(rank));
}

Verdict GroupInfo::blame(int member, Verdict::Cause cause, const std::string& predicate) const {
  const std::string finding = describe(member) + " " + predicate;
  return {cause, {ranks[member]}, finding, finding};
}

GroupInfo GroupInfo::link_to(int peer) const {
  GroupInfo link = *this;
  link.ranks = ranks.select(Ranks::range(std::min(rank, peer), 2, std::abs(rank - peer)));
  link.rank = 1 - rank_in_link(peer);
  return link;
}

std::int64_t bytes_of_shape(at::IntArrayRef shape, at::ScalarType dtype) {
  return c10::multiply_integers(shape) * static_cast<std::int64_t>(c10::elementSize(dtype));
}

std::string describe_tensor(at::ScalarType dtype, at::IntArrayRef shape, bool on_device) {
  return fmt::format("{}[{}]{}", c10::getDtypeNames(dtype).first, fmt::join(shape, ", "),
                     on_device ? " on the GPU" : "");
}

}  // namespace rankmesh::detail
