// DeepSpeed's pipeline topology, and the groups of its MoE layer.

#include <algorithm>

#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::detail {
namespace {

GridDefinition deepspeed_grids(const PresetValues& given) {
  GridDefinition definition{
      .axes = {given.size("model"), given.size_or_auto("data"), given.size("pipe")},
      .groups = {{"ds_model_proc_group", {"model", "pipe"}}},
      .stage_axis = "pipe",
      .busiest_groups = {"model"}};
  if (!given.has("expert_parallel")) return definition;
  GridDefinition::Cut experts{{"data"},
                              {given.size("expert_parallel"), auto_axis("expert_data_parallel")}};
  if (!given.flag("enable_expert_tensor_parallelism", true)) experts.whole = {"model", "data"};
  if (given.flag("use_data_before_expert_parallel")) std::ranges::reverse(experts.parts);
  definition.cuts.push_back(std::move(experts));
  return definition;
}

}  // namespace

Preset deepspeed_preset() {
  using enum Preset::Key::Kind;
  return {"deepspeed",
          {{"model", {"num_mp", "tp_size", "autotp_size", "tensor_parallel_size"}},
           {"data", {"num_dp", "data_parallel_size"}, kSizeOrAuto},
           {"pipe", {"num_pp", "num_stages", "pipeline_parallel_size"}},
           {"expert_parallel", {"expert_parallel_size", "ep_size"}},
           {"use_data_before_expert_parallel", {"use_data_before_expert_parallelism"}, kFlag},
           {"enable_expert_tensor_parallelism", {}, kFlag}},
          deepspeed_grids,
          {{"sequence_parallel_size",
            "the preset has no sequence parallelism; use `axes` in its place"}}};
}

}  // namespace rankmesh::detail
