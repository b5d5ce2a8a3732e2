#include "rankmesh/topology/presets/preset.h"

namespace rankmesh::detail {

Preset deepspeed_preset();
Preset sglang_preset();
Preset torchtitan_preset();
Preset vllm_preset();
Preset xdit_preset();

const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets = {torchtitan_preset(), vllm_preset(), sglang_preset(),
                                               deepspeed_preset(), xdit_preset()};
  return kPresets;
}

}  // namespace rankmesh::detail
