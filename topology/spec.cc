#include "rankmesh/topology/spec.h"

#include <array>

#include <fmt/format.h>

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

std::string format_duration(Duration duration) {
  using namespace std::chrono_literals;
  if (duration < 1s) return fmt::format("{}ms", duration.count());
  if (duration % 1h == 0s) return fmt::format("{}h", duration / 1h);
  if (duration % 1min == 0s) return fmt::format("{}m", duration / 1min);
  return fmt::format("{}s", std::chrono::duration<double>(duration).count());
}

}  // namespace rankmesh
