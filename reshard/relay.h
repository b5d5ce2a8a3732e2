#pragma once

#include <algorithm>
#include <array>
#include <string>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/ops/messages.h"

/// Exchanges long messages among many members by Bruck's algorithms. Each member talks to a
/// logarithmic number of others, which pass its messages on, so planning never connects every pair
/// of members. Every member must call these functions, from a collective on the CPU.
namespace rankmesh::detail::reshard {

/// Sends `mine` to every member, and returns every member's message.
///
/// ops::all_gather_messages() gives the same result, but neither can replace the other. That one
/// takes a single collective for short messages, where this takes two exchanges for each doubling
/// of the group. For long messages it takes an all-to-all, which would connect every pair of
/// members.
ops::Messages relay_to_all(PrimitiveRunner& runner, std::string mine);
/// Sends `outgoing[i]` to member i, and returns what each member sent to this one.
ops::Messages relay_to_each(PrimitiveRunner& runner, ops::Messages outgoing);

/// Returns the largest of the members' values at each position.
template <std::size_t N>
std::array<std::int64_t, N> largest_of_all(PrimitiveRunner& runner,
                                           std::array<std::int64_t, N> values) {
  const at::Tensor tensor = at::empty({N}, at::kLong);
  std::ranges::copy(values, tensor.data_ptr<std::int64_t>());
  runner.run({.kind = Primitive::Kind::kAllReduce,
              .input = tensor,
              .output = tensor,
              .op = ReduceOp::kMax});
  std::copy_n(tensor.const_data_ptr<std::int64_t>(), N, values.begin());
  return values;
}

}  // namespace rankmesh::detail::reshard
