#include "rankmesh/cli/verify.h"

#include <algorithm>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

namespace rankmesh::cli {

std::optional<std::string> verify(const Group& group, const std::vector<int>& members,
                                  GlobalRank self, bool with_links) {
  if (std::ssize(members) != group.size()) return "size";
  const int size = group.size();
  const int last = size - 1;
  const auto place = std::ranges::find(members, self.value()) - members.begin();

  // Row i is what member i sends. It encodes the sender's job-wide rank, and differs for each
  // receiver.
  const at::Tensor ranks = at::tensor(members).to(at::kLong);
  const at::Tensor sent =
      ((ranks.unsqueeze(1) + 1) * (at::arange(size) + 1) * size) + at::arange(size);
  const auto mine = [&] { return sent[place].to(group.device(), at::kLong, false, /*copy=*/true); };

  // All operations run whatever their results, or the other members would be left waiting.
  std::optional<std::string> fault;
  const auto expect = [&](const char* operation, const at::Tensor& result,
                          const at::Tensor& expected) {
    if (!fault && !result.cpu().flatten().equal(expected.flatten())) fault = operation;
  };

  expect("all_gather", group.all_gather(mine()), sent);
  expect("all_to_all", group.all_to_all(mine()), sent.select(1, place));
  expect("reduce_scatter", group.reduce_scatter(mine()), sent.select(1, place).sum());

  const at::Tensor total = mine() * (group.rank() + 1);
  group.all_reduce(total);
  expect("all_reduce", total, (sent * (at::arange(size) + 1).unsqueeze(1)).sum(0));

  const at::Tensor reduced = mine();
  group.reduce(reduced, last);
  expect("reduce", reduced, place == last ? sent.sum(0) : sent[place]);

  const at::Tensor broadcast = mine();
  group.broadcast(broadcast, last);
  expect("broadcast", broadcast, sent[last]);

  const Tensors gathered = group.gather(mine(), 0, {.shapes = std::vector<Shape>(size, {size})});
  if (group.rank() == 0) expect("gather", at::cat(gathered), sent);
  expect("scatter", group.scatter(mine().unbind(), last), sent[last][place]);

  if (with_links) {
    const at::Tensor arrived = mine();
    group.exchange({Transfer::send(mine(), group.next()), Transfer::recv(arrived, group.prev())});
    expect("send and recv", arrived, sent[(place + last) % size]);
  }
  group.barrier();
  return fault;
}

}  // namespace rankmesh::cli
