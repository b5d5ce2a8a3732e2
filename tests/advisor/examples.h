#pragma once

#include <string>

#include "rankmesh/advisor/model_readers.h"
#include "rankmesh/advisor/search.h"

namespace rankmesh::advisor {

inline Model shipped_model(const std::string& name) {
  return read_model(Settings::of_file("configs/models/" + name + ".json"));
}

inline Model model_in(const std::string& text) {
  return read_model(Settings::parse(text, {}));
}

inline Workload on_h100(const std::string& model, const std::string& framework = "megatron") {
  return {shipped_model(model), builtin_gpu("H100"), framework_named(framework), 4096, 256};
}

}  // namespace rankmesh::advisor
