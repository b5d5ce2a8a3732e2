#include "rankmesh/advisor/pipeline.h"

#include <utility>

namespace rankmesh::advisor {
namespace {

/// Gives every chunk the same number of layers, rounded up, and takes the excess back: up to two
/// layers from the last chunk, one from the first, and then one each from the end.
std::vector<int> split_for_megatron(int layers, int chunks) {
  const int each = (layers + chunks - 1) / chunks;
  std::vector<int> split(chunks, each);
  int excess = (each * chunks) - layers;
  const auto take_from = [&](int chunk) {
    if (excess == 0 || split[chunk] == 0) return;
    --split[chunk];
    --excess;
  };
  for (const int chunk : {chunks - 1, 0, chunks - 1}) take_from(chunk);
  for (int chunk = chunks - 2; chunk > 0; --chunk) take_from(chunk);
  return split;
}

/// torchtitan counts the embedding and the head as a layer each, and gives the remainder to the
/// first chunks.
std::vector<int> split_for_torchtitan(int layers, int chunks) {
  if (layers + 2 < chunks) return split_for_megatron(layers, chunks);
  std::vector<int> split(chunks, (layers + 2) / chunks);
  for (int chunk = 0; chunk < (layers + 2) % chunks; ++chunk) ++split[chunk];
  --split.front();
  --split.back();
  return split;
}

/// nanotron moves on to the next stage after the layer that takes it past its share of the cost. It
/// counts the head but not the embedding, and takes every attention block to have full keys and
/// values.
std::vector<int> split_for_nanotron(const Model& model, int stages) {
  const double layer = (4.0 * model.hidden) + (3.0 * model.ffn);
  const double total = (layer * model.layers) + model.vocab;
  std::vector<int> split(stages);
  for (int done = 1, stage = 0; done <= model.layers; ++done) {
    ++split[stage];
    if (layer * done > total * (stage + 1) / stages) ++stage;
  }
  return split;
}

void add_layers(Blocks& blocks, bool has_experts, int count) {
  (has_experts ? blocks.expert_layers : blocks.dense_layers) += count;
}

}  // namespace

Pipeline::Pipeline(const Model& model, int pp, std::vector<int> layers)
    : layers_(std::move(layers)), chunks_(layers_.size()), stages_(pp) {
  int next = 0;
  for (std::size_t chunk = 0; chunk < layers_.size(); ++chunk) {
    for (const int end = next + layers_[chunk]; next < end; ++next)
      add_layers(chunks_[chunk], model.has_experts_in(next), 1);
  }
  chunks_.front().embeddings = 1;
  chunks_.back().heads = 1 + model.mtp_layers;
  add_layers(chunks_.back(), model.has_experts_in(model.layers - 1), model.mtp_layers);
  for (std::size_t chunk = 0; chunk < chunks_.size(); ++chunk) {
    Blocks& stage = stages_[chunk % pp];
    stage.dense_layers += chunks_[chunk].dense_layers;
    stage.expert_layers += chunks_[chunk].expert_layers;
    stage.embeddings += chunks_[chunk].embeddings;
    stage.heads += chunks_[chunk].heads;
  }
}

Pipeline Pipeline::of(const Workload& workload, int pp, int vpp) {
  const Model& model = workload.model;
  if (workload.runs_on(Framework::Kind::kNanotron))
    return {model, pp, split_for_nanotron(model, pp * vpp)};
  if (workload.runs_on(Framework::Kind::kTorchtitan))
    return {model, pp, split_for_torchtitan(model.layers, pp * vpp)};
  return {model, pp, split_for_megatron(model.layers, pp * vpp)};
}

}  // namespace rankmesh::advisor
