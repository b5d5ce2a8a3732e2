#include <algorithm>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/cli/plan_command.h"

namespace rankmesh::cli {
namespace {

/// Returns whether the spec would have the same `groups` after `change`. It compares only the first
/// group of each name, since grids that agree around rank 0 agree everywhere.
template <typename Change>
bool keeps_groups(const Plan& plan, const std::vector<std::string>& groups, Change change) {
  Spec changed{.mesh = plan.spec().mesh};
  change(changed.mesh);
  try {
    const Plan other(changed, plan.world_size());
    return std::ranges::all_of(groups, [&](const std::string& name) {
      return other.summary(name).first == plan.summary(name).first;
    });
  } catch (const SpecError&) {
    return false;
  }
}

std::string order_flag(const Plan& plan) {
  const auto has_order = [&](const std::vector<std::string>& order) {
    return keeps_groups(plan, {"tp", "cp", "dp", "pp", "ep", "expt_tp", "expt_dp"},
                        [&](MeshSpec& mesh) { mesh.order = order; });
  };
  if (has_order({})) return "";
  const Mesh::Sizes& size = plan.mesh().sizes();
  // Megatron refuses dense and expert grids that disagree on the stages, even without experts.
  if (has_order({"tp", "cp", "ep", "pp", "dp"}) && size.dp == size.edp)
    return " --use-tp-pp-dp-mapping";
  throw SpecError(plan.spec().where("mesh.order"),
                  "no flag gives Megatron this order: it supports tp-cp-ep-dp-pp, and also "
                  "tp-cp-ep-pp-dp if dp equals edp",
                  "use one of those, or pass Megatron the groups with pgs.to_megatron()");
}

std::string embedding_flag(const Plan& plan) {
  const auto has_stages = [&](const std::optional<std::vector<int>>& stages) {
    return keeps_groups(plan, {"embd", "pos_embd"}, [&](MeshSpec& mesh) {
      mesh.embedding_stages = stages;
      mesh.position_embedding_stages = std::nullopt;
    });
  };
  if (has_stages(std::nullopt)) return "";
  if (has_stages(std::vector{0})) return " --untie-embeddings-and-output-weights";
  throw SpecError(plan.spec().where("mesh"),
                  "no flag gives Megatron these embedding_stages or position_embedding_stages",
                  "leave them out, or pass Megatron the groups with pgs.to_megatron()");
}

}  // namespace

std::string megatron_args(const Plan& plan) {
  if (!plan.mesh_names().empty())
    throw SpecError(plan.spec().where("meshes"),
                    "Megatron's flags describe one mesh, and the spec has `meshes`",
                    "put that mesh in a spec of its own");

  const Mesh& mesh = plan.mesh();
  if (!mesh.is_megatrons()) {
    throw SpecError(plan.spec().where("mesh"),
                    "Megatron has no flags for a mesh with `axes` or a `preset`",
                    "give the mesh Megatron's sizes, such as tp and pp");
  }
  const Mesh::Sizes& size = mesh.sizes();
  std::string flags = fmt::format(
      "--tensor-model-parallel-size {} --pipeline-model-parallel-size {} --context-parallel-size "
      "{}",
      size.tp, size.pp, size.cp);
  if (!mesh.hcp().empty())
    flags += fmt::format(" --hierarchical-context-parallel-sizes {}", fmt::join(mesh.hcp(), " "));
  if (size.ep > 1) flags += fmt::format(" --expert-model-parallel-size {}", size.ep);
  if (size.etp != size.tp) flags += fmt::format(" --expert-tensor-parallel-size {}", size.etp);
  if (size.vpp > 1) flags += fmt::format(" --num-virtual-stages-per-pipeline-rank {}", size.vpp);
  if (size.optimizer_instances > 1)
    flags += fmt::format(" --num-distributed-optimizer-instances {}", size.optimizer_instances);
  if (size.expert_optimizer_instances != size.optimizer_instances)
    flags += fmt::format(" --expert-num-distributed-optimizer-instances {}",
                         size.expert_optimizer_instances);
  if (size.gtp > 1)
    flags += fmt::format(" --tensor-parallel-num-weight-shards {}", size.tp * size.gtp);
  if (size.egtp > 1)
    flags += fmt::format(" --expert-tensor-parallel-num-weight-shards {}", size.etp * size.egtp);
  if (!mesh.dynamic_cp().empty()) {
    flags += fmt::format(" --dynamic-context-parallel --min-dynamic-context-parallel-size {}",
                         mesh.dynamic_cp().front());
  }
  return flags + embedding_flag(plan) + order_flag(plan);
}

}  // namespace rankmesh::cli
