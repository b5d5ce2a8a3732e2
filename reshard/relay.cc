#include "rankmesh/reshard/relay.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include "rankmesh/control/encoding.h"

namespace rankmesh::detail::reshard {
namespace {

/// Sends `messages` to the member `distance` places ahead, and returns those of the member that
/// many places behind.
ops::Messages pass_on(PrimitiveRunner& runner, const ops::Messages& messages, int distance) {
  const int rank = runner.group().rank;
  const int size = runner.group().size();
  const auto swap = [&](const at::Tensor& out, const at::Tensor& in) {
    runner.start_transfers(
        {{.kind = Primitive::Kind::kRecv, .output = in, .peer = (rank + size - distance) % size},
         {.kind = Primitive::Kind::kSend, .input = out, .peer = (rank + distance) % size}})();
  };
  const std::string packed = encode(messages);
  const at::Tensor length = at::empty({1}, at::kLong);
  swap(at::full({1}, std::ssize(packed), at::kLong).view(at::kByte), length.view(at::kByte));
  const at::Tensor in = ops::buffer_of(length.item<std::int64_t>());
  swap(ops::tensor_of(packed), in);
  return decode<ops::Messages>(ops::view_of(in));
}

/// Takes messages that are indexed by how far behind this member their senders are, and indexes
/// them by sender.
ops::Messages by_sender(ops::Messages messages, int rank) {
  std::ranges::reverse(messages);
  std::ranges::rotate(messages, messages.end() - 1 - rank);
  return messages;
}

}  // namespace

ops::Messages relay_to_all(PrimitiveRunner& runner, std::string mine) {
  const int size = runner.group().size();
  ops::Messages messages = {std::move(mine)};
  for (int distance = 1; distance < size; distance *= 2) {
    const ops::Messages needed(messages.begin(),
                               messages.begin() + std::min(distance, size - distance));
    std::ranges::move(pass_on(runner, needed, distance), std::back_inserter(messages));
  }
  return by_sender(std::move(messages), runner.group().rank);
}

// A message's index is the distance that it must travel. It keeps that index, and takes one hop for
// each bit that is set in it.
ops::Messages relay_to_each(PrimitiveRunner& runner, ops::Messages outgoing) {
  const int size = runner.group().size();
  std::ranges::rotate(outgoing, outgoing.begin() + runner.group().rank);
  for (int distance = 1; distance < size; distance *= 2) {
    ops::Messages moving;
    for (int i = distance; i < size; i = (i + 1) | distance)
      moving.push_back(std::move(outgoing[i]));
    moving = pass_on(runner, moving, distance);
    for (int i = distance, next = 0; i < size; i = (i + 1) | distance)
      outgoing[i] = std::move(moving.at(next++));
  }
  return by_sender(std::move(outgoing), runner.group().rank);
}

}  // namespace rankmesh::detail::reshard
