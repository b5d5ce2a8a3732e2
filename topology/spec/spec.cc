#include "rankmesh/topology/spec.h"

#include <array>

namespace rankmesh {

SourceLocation Spec::where(std::string_view path) const {
  while (true) {
    if (const auto found = locations.find(path); found != locations.end()) return found->second;
    if (path.empty()) return {};
    const auto dot = path.rfind('.');
    path = path.substr(0, dot == std::string_view::npos ? 0 : dot);
  }
}

const char* name_of(RuntimeSpec::CpuBackend backend) {
  return std::array{"auto", "gloo", "mpi"}.at(static_cast<std::size_t>(backend));
}

const char* name_of(Boundary boundary) {
  return boundary == Boundary::kNode ? "node" : "domain";
}

}  // namespace rankmesh
