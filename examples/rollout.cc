// Shows a job with two meshes. After each step, the trainer gathers its sharded weight and
// broadcasts it to an inference pool, which splits it over a different number of ranks.
//
//   rankmesh run examples/rollout.yaml -- rollout

#include <cstdlib>
#include <iostream>

#include <ATen/ATen.h>

#include "rankmesh/groups/process_group_collection.h"

namespace {

constexpr int kSteps = 3;

at::Tensor own_rows(const rankmesh::Group& tp, const at::Tensor& whole) {
  return whole.chunk(tp.size())[tp.rank()];
}

void train(const rankmesh::ProcessGroupCollection& trainer, const rankmesh::Group& weights,
           const at::Tensor& initial) {
  const at::Tensor shard = own_rows(trainer.tp(), initial).clone();
  for (int step = 1; step <= kSteps; ++step) {
    shard.mul_(2);
    // The trainer comes first in the union, so its first rank is the root.
    weights.broadcast_dict({{"weight", trainer.tp().all_gather(shard)}}, 0);
  }
}

bool roll_out(const rankmesh::ProcessGroupCollection& pool, const rankmesh::Group& weights,
              const at::Tensor& initial) {
  const at::Tensor prompt = at::ones({initial.size(1)}, pool.device());
  bool right = true;
  for (int step = 1; step <= kSteps; ++step) {
    const at::Tensor shard = own_rows(pool.tp(), weights.broadcast_dict({}, 0).at("weight"));
    right &= pool.tp().all_gather(shard.matmul(prompt)).equal(initial.matmul(prompt) * (1 << step));
  }
  std::cout << (right ? "every rollout used its step's weights\n" : "WRONG weights\n");
  return right;
}

}  // namespace

int main() try {
  const char* file = std::getenv("RANKMESH_SPEC");
  if (file == nullptr)
    throw std::invalid_argument("start it with `rankmesh run` or `rankmesh launch`");
  const auto pgs = rankmesh::ProcessGroupCollection::Builder(rankmesh::load_spec(file)).build();
  const at::Tensor initial = at::arange(24, at::kFloat).view({6, 4}).to(pgs.device());
  if (pgs.has("rollout.world"))
    return roll_out(pgs.mesh("rollout"), pgs["weights"], initial) ? 0 : 1;
  train(pgs.mesh("trainer"), pgs["weights"], initial);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
