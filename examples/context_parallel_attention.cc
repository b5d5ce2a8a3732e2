// Causal attention over a sequence that is split across cp, with hierarchical context parallelism.
// Within level 0, an all-to-all gives each rank more of the sequence for fewer attention heads.
// Within level 1, the ranks pass their keys and values around a ring.
// Each rank fails unless its output and gradients match those of unsharded attention.
//
//   rankmesh run examples/context_parallel_attention.yaml -- context_parallel_attention

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <limits>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "rankmesh/comm/autograd.h"
#include "rankmesh/groups/process_group_collection.h"

namespace {

using at::Tensor;
using rankmesh::Group;

// `qkv` has the shape [3, heads, sequence, width], and an output [heads, sequence, width].
constexpr int kHeads = -3;
constexpr int kSequence = -2;

/// Attends to one block of keys at a time, merging the partial softmaxes as they come.
Tensor ring_attention(const Group& ring, const Tensor& qkv) {
  const std::int64_t block = qkv.size(kSequence);
  const Tensor offsets = at::arange(block, qkv.device());
  const Tensor queries = qkv[0] / std::sqrt(qkv.size(-1));
  Tensor keys_and_values = qkv.narrow(0, 1, 2);
  Tensor weighted = at::zeros_like(queries);
  Tensor total = at::zeros_like(queries.narrow(-1, 0, 1));
  Tensor largest = at::full_like(total, -std::numeric_limits<double>::infinity());
  for (int hop = 0; hop < ring.size(); ++hop) {
    if (hop > 0) keys_and_values = rankmesh::autograd::ring_shift(ring, keys_and_values);
    const int owner = (ring.rank() + ring.size() - hop) % ring.size();
    const Tensor in_future =
        (offsets + (owner * block)).gt((offsets + (ring.rank() * block)).unsqueeze(1));
    const Tensor scores = queries.matmul(keys_and_values[0].mT())
                              .masked_fill(in_future, -std::numeric_limits<double>::infinity());
    const Tensor before = std::exchange(largest, largest.maximum(scores.detach().amax(-1, true)));
    const Tensor weights = (scores - largest).exp();
    weighted = (weighted * (before - largest).exp()) + weights.matmul(keys_and_values[1]);
    total = (total * (before - largest).exp()) + weights.sum(-1, true);
  }
  return weighted / total;
}

Tensor hierarchical_attention(const std::vector<Group>& hcp, const Tensor& qkv) {
  const Tensor by_heads = rankmesh::autograd::all_to_all(hcp.at(0), qkv, kHeads, kSequence);
  return rankmesh::autograd::all_to_all(hcp.at(0), ring_attention(hcp.at(1), by_heads), kSequence,
                                        kHeads);
}

}  // namespace

int main(int argc, char** argv) try {
  const char* file = argc > 1 ? argv[1] : std::getenv("RANKMESH_SPEC");
  if (file == nullptr) throw std::invalid_argument("usage: context_parallel_attention SPEC");
  const auto pgs = rankmesh::ProcessGroupCollection::Builder(rankmesh::load_spec(file)).build();
  const Group cp = pgs.cp();
  const auto own_part = [&](const Tensor& tensor) {
    return tensor.chunk(cp.size(), kSequence)[cp.rank()];
  };

  const rankmesh::Shape shape = {3, 2L * pgs.hcp()[0].size(), 4L * cp.size(), 8};
  const Tensor whole = at::randn(shape, at::detail::createCPUGenerator(1), at::kDouble)
                           .to(pgs.device())
                           .requires_grad_();
  const Tensor expected =
      at::scaled_dot_product_attention(whole[0], whole[1], whole[2], {}, 0, /*is_causal=*/true);
  expected.square().sum().backward();

  const Tensor part = own_part(whole).detach().requires_grad_();
  const Tensor output = hierarchical_attention(pgs.hcp(), part);
  output.square().sum().backward();

  const auto error_in = [&](const Tensor& mine, const Tensor& unsharded) {
    return (mine - own_part(unsharded)).abs().max().item<double>();
  };
  const double forward = error_in(output, expected);
  const double backward = error_in(part.grad(), whole.grad());
  std::cout << "largest error: " << forward << " in the output, " << backward
            << " in the gradients\n";
  return forward < 1e-9 && backward < 1e-9 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
