// Trains a small transformer with tensor, pipeline and data parallelism together. Each rank also
// trains an unsharded copy of the model, and fails unless the two losses agree at every step.
//
//   rankmesh run examples/train_transformer.yaml -- train_transformer

#include <cmath>
#include <cstdlib>
#include <iostream>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "rankmesh/comm/autograd.h"
#include "rankmesh/groups/process_group_collection.h"

namespace {

using at::Tensor;
using rankmesh::Group;
using rankmesh::ProcessGroupCollection;
using rankmesh::Tensors;

constexpr int kVocabulary = 11;
constexpr int kLength = 6;
constexpr int kWidth = 16;
constexpr int kHeadWidth = 4;
constexpr int kLayers = 4;
constexpr int kBatch = 8;
constexpr int kMicrobatches = 2;
constexpr int kSteps = 12;
constexpr double kLearningRate = 0.1;

/// One rank's part of the model: its stage's layers, and its share of their heads and hidden units.
class Stage {
 public:
  /// Every rank draws all the weights from one seed, and keeps its part.
  explicit Stage(const ProcessGroupCollection& pgs) : tp_(pgs.tp()) {
    const at::Generator generator = at::detail::createCPUGenerator(1);
    const auto draw = [&](int rows, int columns) {
      return at::randn({rows, columns}, generator, at::kDouble).to(pgs.device()) / std::sqrt(rows);
    };
    const auto shard = [&](const Tensor& whole, int dim) {
      return whole.chunk(tp_.size(), dim)[tp_.rank()];
    };
    const auto keep = [&](const Tensor& weight) {
      return parameters.emplace_back(weight.clone().requires_grad_());
    };

    const Tensors ends = {draw(kVocabulary, kWidth), draw(kLength, kWidth),
                          draw(kWidth, kVocabulary)};
    if (pgs.is_first_stage())
      std::tie(tokens_, positions_) = std::tuple{keep(ends[0]), keep(ends[1])};
    if (pgs.is_last_stage()) head_ = keep(ends[2]);
    for (int layer = 0; layer < kLayers; ++layer) {
      const Tensors whole = {draw(kWidth, 3 * kWidth), draw(kWidth, kWidth),
                             draw(kWidth, 4 * kWidth), draw(4 * kWidth, kWidth)};
      if (layer * pgs.pp().size() / kLayers != pgs.pp().rank()) continue;
      layers_.push_back({keep(shard(whole[0], 1)), keep(shard(whole[1], 0)),
                         keep(shard(whole[2], 1)), keep(shard(whole[3], 0))});
    }
  }

  Tensor embed(const Tensor& tokens) const { return at::embedding(tokens_, tokens) + positions_; }

  Tensor forward(Tensor x) const {
    for (const Layer& layer : layers_) {
      const Tensors qkv = enter(x)
                              .matmul(layer.qkv)
                              .view({x.size(0), kLength, -1, 3, kHeadWidth})
                              .transpose(1, 2)
                              .unbind(3);
      const Tensor heads =
          at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
      x = x + leave(heads.transpose(1, 2).flatten(2).matmul(layer.out));
      x = x + leave(at::gelu(enter(x).matmul(layer.up)).matmul(layer.down));
    }
    return x;
  }

  Tensor loss(const Tensor& x, const Tensor& targets) const {
    return at::cross_entropy_loss(at::layer_norm(x, {kWidth}).matmul(head_).flatten(0, 1),
                                  targets.flatten());
  }

  Tensors parameters;

 private:
  struct Layer {
    Tensor qkv, out, up, down;
  };

  Tensor enter(const Tensor& x) const {
    return rankmesh::autograd::copy_to_region(tp_, at::layer_norm(x, {kWidth}));
  }
  Tensor leave(const Tensor& x) const { return rankmesh::autograd::reduce_from_region(tp_, x); }

  Group tp_;
  Tensor tokens_, positions_, head_;
  std::vector<Layer> layers_;
};

/// Runs the forward pass of every microbatch, and then every backward pass. Returns the whole
/// batch's loss on every rank.
double train_step(const ProcessGroupCollection& pgs, const Stage& stage, const Tensor& batch) {
  const Group pp = pgs.pp();
  const Group dp = pgs.dp();
  const Tensor loss = at::zeros({}, at::dtype(at::kDouble).device(pgs.device()));
  std::vector<std::pair<Tensor, Tensor>> in_flight;
  for (const Tensor& tokens :
       batch.to(pgs.device()).chunk(dp.size())[dp.rank()].chunk(kMicrobatches)) {
    const Tensor input = pgs.is_first_stage() ? stage.embed(tokens.narrow(1, 0, kLength))
                                              : pp.recv_dict(pp.prev())["hidden"].requires_grad_();
    Tensor output = stage.forward(input);
    if (pgs.is_last_stage()) {
      output = stage.loss(output, tokens.narrow(1, 1, kLength)) / kMicrobatches;
      loss.add_(output.detach());
    } else {
      pp.send_dict({{"hidden", output}}, pp.next());
    }
    in_flight.emplace_back(input, output);
  }
  for (const auto& [input, output] : in_flight) {
    const Tensor gradient = at::ones_like(output);
    if (!pgs.is_last_stage()) pp.recv(gradient, pp.next());
    output.backward(gradient);
    if (!pgs.is_first_stage()) pp.send(input.grad(), pp.prev());
  }

  Tensors averaged = {loss};
  for (const Tensor& parameter : stage.parameters) averaged.push_back(parameter.grad());
  dp.all_reduce_fused(averaged, {.op = "avg"});
  for (const Tensor& parameter : stage.parameters) {
    parameter.detach().sub_(parameter.grad(), kLearningRate);
    parameter.grad().zero_();
  }
  pp.broadcast(loss, pp.size() - 1);
  return loss.item<double>();
}

}  // namespace

int main(int argc, char** argv) try {
  const char* file = argc > 1 ? argv[1] : std::getenv("RANKMESH_SPEC");
  if (file == nullptr) throw std::invalid_argument("usage: train_transformer SPEC");
  const auto pgs = ProcessGroupCollection::Builder(rankmesh::load_spec(file)).build();
  const auto alone =
      ProcessGroupCollection::Builder(rankmesh::Spec())
          .store(c10::make_intrusive<c10d::HashStore>(), /*rank=*/0, /*world_size=*/1)
          .device(pgs.device())
          .build();
  const Stage sharded(pgs);
  const Stage whole(alone);

  const at::Generator generator = at::detail::createCPUGenerator(2);
  for (int step = 0; step < kSteps; ++step) {
    // The task is to count upwards from a random token.
    const Tensor batch =
        (at::randint(kVocabulary, {kBatch, 1}, generator, at::kLong) + at::arange(kLength + 1)) %
        kVocabulary;
    const double loss = train_step(pgs, sharded, batch);
    const double expected = train_step(alone, whole, batch);
    if (pgs.rank().value() == 0)
      std::cout << "step " << step << ": loss " << loss << ", in one process " << expected << '\n';
    if (!(std::abs(loss - expected) < 1e-9)) throw std::runtime_error("the losses differ");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
