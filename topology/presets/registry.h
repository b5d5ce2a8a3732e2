#pragma once

#include "rankmesh/topology/presets/preset.h"

namespace rankmesh::detail {

Preset torchtitan_preset();
Preset vllm_preset();
Preset sglang_preset();
Preset deepspeed_preset();
Preset xdit_preset();

/// Returns every preset. To add one, declare its function above and list it here.
inline const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets = {torchtitan_preset(), vllm_preset(), sglang_preset(),
                                               deepspeed_preset(), xdit_preset()};
  return kPresets;
}

}  // namespace rankmesh::detail
