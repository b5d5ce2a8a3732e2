// vLLM 0.35 and 0.36.

#include <fmt/format.h>

#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::detail {
namespace {

GridDefinition vllm_grids(const PresetValues& given) {
  const Factor tp = given.size("tp");
  const Factor pcp = given.size("pcp");
  const Factor dcp = given.size("dcp");
  GridDefinition definition{
      .axes = {tp, pcp, given.size("pp"), given.size("dp"), auto_axis("replica")},
      .groups = {{"ep", {"tp", "pcp", "dp"}}}};
  if (pcp.value == 1 || dcp.value == 1) {
    definition.cuts.push_back({{"tp"}, {dcp, auto_axis()}});
  } else if (dcp.value == pcp.value) {
    definition.groups.push_back({"dcp", {"pcp"}});
  } else {
    const Product both({tp, pcp});
    given.require(dcp.value == both.value(), dcp,
                  fmt::format("{} to be 1, pcp, or {}", dcp.text(), both.text()),
                  fmt::format("set dcp to 1, {} or {}", pcp.value, both.value()));
    definition.groups.push_back({"dcp", {"tp", "pcp"}});
  }
  return definition;
}

}  // namespace

Preset vllm_preset() {
  constexpr const char* kEpFollows = "leave it out: ep is always tp x pcp x dp";
  return {"vllm",
          {{"tp", {"tensor_parallel_size", "tensor_model_parallel_size"}},
           {"pcp", {"prefill_context_parallel_size", "prefill_context_model_parallel_size"}},
           {"dcp", {"decode_context_parallel_size", "decode_context_model_parallel_size"}},
           {"pp", {"pipeline_parallel_size", "pipeline_model_parallel_size"}},
           {"dp", {"data_parallel_size"}},
           // This flag is accepted and ignored, since the ep group exists either way.
           {"enable_expert_parallel", {}, Preset::Key::Kind::kFlag}},
          vllm_grids,
          {{"ep", kEpFollows}, {"expert_parallel_size", kEpFollows}}};
}

}  // namespace rankmesh::detail
