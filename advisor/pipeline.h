#pragma once

#include <vector>

#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// A part of the model, by the number of each thing in it.
struct Blocks {
  int dense_layers = 0;
  int expert_layers = 0;
  int embeddings = 0;
  int heads = 0;  ///< passes through the output head and the loss

  [[nodiscard]] int layers() const { return dense_layers + expert_layers; }
};

/// An assignment of a model's layers to the stages of a pipeline.
class Pipeline {
 public:
  /// `layers` gives the number of layers in each chunk, in the model's order. Chunk i runs on stage
  /// i % pp. The first chunk also gets the embedding, and the last one the head.
  Pipeline(const Model& model, int pp, std::vector<int> layers);

  /// Assigns the layers as the workload's framework does. If they do not divide evenly for
  /// Megatron, the chunks with the embedding and the head get fewer.
  static Pipeline of(const Workload& workload, int pp, int vpp);

  [[nodiscard]] const std::vector<int>& layers() const { return layers_; }
  [[nodiscard]] const std::vector<Blocks>& chunks() const { return chunks_; }
  [[nodiscard]] const std::vector<Blocks>& stages() const { return stages_; }

 private:
  std::vector<int> layers_;
  std::vector<Blocks> chunks_;
  std::vector<Blocks> stages_;
};

}  // namespace rankmesh::advisor
