// xDiT, for diffusion transformers.

#include <fmt/format.h>

#include "rankmesh/topology/presets/registry.h"

namespace rankmesh::detail {
namespace {

/// xDiT's users give no size for classifier-free guidance. They only say whether its two halves run
/// in parallel.
Factor guidance_size(const PresetValues& given) {
  Factor cfg = given.size("cfg");
  if (!given.has("use_cfg_parallel")) return cfg;
  const int size = given.flag("use_cfg_parallel") ? 2 : 1;
  given.require(!cfg.given() || cfg.value == size, cfg,
                fmt::format("{} to be {} by use_cfg_parallel", cfg.text(), size),
                "leave one of the two out");
  return {"cfg", size, "by use_cfg_parallel", "mesh.use_cfg_parallel"};
}

GridDefinition xdit_grids(const PresetValues& given) {
  const Factor tp = given.size("tp");
  const Factor ulysses = given.size("ulysses");
  const Factor ring = given.size("ring");
  const Product both({ulysses, ring});
  const Factor sp = given.size("sp");
  given.require(!sp.given() || sp.value == both.value(), sp, sp.text() + " to be " + both.text(),
                "give ulysses and ring, and leave sp out");
  GridDefinition definition{
      .axes = {tp, ulysses, ring, given.size("pp"), guidance_size(given), given.size("dp")},
      .groups = {{"sp", {"ulysses", "ring"}}},
      .busiest_groups = {"tp", "ulysses"}};
  if (const Factor fs = given.size("fs"); fs.value > 1) {
    given.require(tp.value == 1, fs,
                  fmt::format("{} to be 1 when there is {}", tp.text(), fs.text()),
                  "leave one of the two out");
    definition.cuts.push_back({{"tp", "ulysses", "ring", "pp", "cfg", "dp"}, {fs, auto_axis()}});
  }
  return definition;
}

}  // namespace

Preset xdit_preset() {
  using enum Preset::Key::Kind;
  return {"xdit",
          {{"tp", {"tensor_parallel_degree", "tp_degree"}},
           {"ulysses", {"ulysses_degree"}},
           {"ring", {"ring_degree"}},
           {"sp", {"sequence_parallel_degree", "sp_degree"}},
           {"pp", {"pipefusion_parallel_degree", "pipeline_parallel_degree", "pp_degree"}},
           {"cfg", {"classifier_free_guidance_degree", "cfg_degree"}},
           {"use_cfg_parallel", {}, kFlag},
           {"dp", {"data_parallel_degree", "dp_degree"}, kSizeOrAuto},
           {"fs", {"fully_shard_degree", "fs_degree"}}},
          xdit_grids};
}

}  // namespace rankmesh::detail
