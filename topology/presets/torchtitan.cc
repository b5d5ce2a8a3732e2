// torchtitan 0.2.2 to 0.4. Each release has most of these groups, and only 0.2 has etp.

#include <fmt/format.h>

#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::detail {
namespace {

GridDefinition torchtitan_grids(const PresetValues& given) {
  const Factor tp = given.size("tp");
  const Factor ep = given.size("ep");
  const Factor etp = given.size("etp");
  given.require(ep.value == 1 || etp.value == 1 || etp.value == tp.value, etp,
                fmt::format("{} to be 1 or {} when there is {}", etp.text(), tp.text(), ep.text()),
                "leave etp out, or make it equal to tp");
  return {.axes = {tp, given.size("cp"), given.size_or_auto("dp_shard"), given.size("dp_replicate"),
                   given.size("pp")},
          .cuts = {{{"tp", "cp", "dp_shard"}, {etp, ep, auto_axis("efsdp")}}},
          .groups = {{"edp_shard", {"efsdp"}},
                     {"fsdp", {"cp", "dp_shard"}},
                     {"dp", {"dp_shard", "dp_replicate"}},
                     {"batch", {"dp_shard", "dp_replicate"}},
                     {"loss", {"cp", "dp_shard", "dp_replicate"}}},
          .busiest_groups = {"tp", "ep"}};
}

}  // namespace

Preset torchtitan_preset() {
  return {"torchtitan",
          {{"tp", {"tensor_parallel_degree"}},
           {"cp", {"context_parallel_degree"}},
           {"dp_shard", {"data_parallel_shard_degree"}, Preset::Key::Kind::kSizeOrAuto},
           {"dp_replicate", {"data_parallel_replicate_degree"}},
           {"pp", {"pipeline_parallel_degree"}},
           {"ep", {"expert_parallel_degree"}},
           {"etp", {"expert_tensor_parallel_degree"}}},
          torchtitan_grids,
          {{"dp", "dp is dp_shard x dp_replicate; give those"},
           {"fsdp", "fsdp is cp x dp_shard; give those"}}};
}

}  // namespace rankmesh::detail
