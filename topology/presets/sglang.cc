// SGLang 1.0. Its tp covers all the ranks of a pipeline stage. Attention and the experts each
// divide those ranks in their own way.

#include <fmt/format.h>

#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::detail {
namespace {

void check_expert_replicas(const PresetValues& given) {
  const Factor moe_dp = given.size("moe_dp");
  if (moe_dp.value == 1) return;
  const auto require = [&](bool holds, const std::string& what) {
    given.require(holds, moe_dp, fmt::format("{} when there is {}", what, moe_dp.text()),
                  "change that, or leave moe_dp out");
  };
  const Factor pp = given.size("pp");
  const Factor tp = given.size("tp");
  const Factor attn_cp = given.size("attn_cp");
  const Factor moe_ep = given.size("moe_ep");
  const Product experts({moe_ep, moe_dp});
  require(pp.value == 1, pp.text() + " to be 1");
  require(attn_cp.value == moe_dp.value, attn_cp.text() + " to be the same");
  require(moe_ep.value == 1 || experts.value() == tp.value, experts.text() + " to be " + tp.text());
}

GridDefinition sglang_grids(const PresetValues& given) {
  check_expert_replicas(given);
  const Factor attn_cp = given.size("attn_cp");
  const Factor moe_dp = given.size("moe_dp");
  const Factor dp = given.size("dp");
  const Factor attn_dp = given.size("attn_dp");
  given.require(attn_dp.value == 1 || (dp.value == 1 && !is_auto_axis(dp)), dp,
                "dp to be 1 when there is " + attn_dp.text(), "leave one of the two out");
  GridDefinition definition{.axes = {given.size("tp"), given.size("pp"), dp},
                            .cuts = {{{"tp"}, {auto_axis("attn_tp"), attn_cp, attn_dp}},
                                     {{"tp"}, {auto_axis("moe_tp"), given.size("moe_ep"), moe_dp}},
                                     {{"attn_tp"}, {given.size("dcp"), auto_axis()}}},
                            .busiest_groups = {"attn_tp"}};
  if (attn_cp.value > moe_dp.value) definition.groups.push_back({"moe_dp", {"attn_cp"}, "attn_cp"});
  return definition;
}

}  // namespace

Preset sglang_preset() {
  return {"sglang",
          {{"tp", {"tp_size", "tensor_parallel_size"}},
           {"pp", {"pp_size", "pipeline_parallel_size"}},
           {"dp", {"dp_size", "data_parallel_size"}, Preset::Key::Kind::kSizeOrAuto},
           {"attn_cp", {"attn_cp_size", "attention_context_parallel_size"}},
           {"attn_dp", {"attn_dp_size", "attention_data_parallel_size"}},
           {"dcp", {"dcp_size", "attn_dcp_size", "decode_context_parallel_size"}},
           {"moe_ep", {"ep", "ep_size", "moe_ep_size", "expert_parallel_size"}},
           {"moe_dp", {"moe_dp_size", "moe_data_parallel_size"}}},
          sglang_grids,
          {{"enable_dp_attention",
            "leave it out, and write attn_dp_size for dp_size, as in SGLang 1.0"}}};
}

}  // namespace rankmesh::detail
