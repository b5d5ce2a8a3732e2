#pragma once

#include "rankmesh/advisor/pipeline.h"
#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// A number of parameters. Those of routed experts are apart, since other ranks share them.
struct Parameters {
  double dense = 0;
  double experts = 0;

  [[nodiscard]] double total() const { return dense + experts; }
  /// Returns how many are left on one GPU when the data-parallel ranks divide them.
  [[nodiscard]] double shard(const Layout& layout) const {
    return (dense / std::max(1, layout.dp * layout.cp / layout.replicas)) +
           (experts / std::max(1, layout.edp() / layout.replicas));
  }
};

/// How many parameters of each block one GPU computes with. Biases are too few to count.
struct LocalWeights {
  LocalWeights(const Workload& workload, const Layout& layout);

  [[nodiscard]] Parameters of(const Blocks& blocks) const;

  double attention = 0;  ///< with the layer's norms
  double dense_mlp = 0;
  double shared_experts = 0;  ///< with the router
  double one_expert = 0;
  double local_experts = 0;  ///< how many experts of a layer
  double vocab = 0;          ///< rows of the embedding, with padding
  double embedding = 0;

 private:
  const Model& model_;
};

/// Returns the number of parameters in the whole model.
double count_parameters(const Model& model);

}  // namespace rankmesh::advisor
