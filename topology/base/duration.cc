#include "rankmesh/topology/duration.h"

#include <fmt/format.h>

namespace rankmesh {

std::string format_duration(Duration duration) {
  using namespace std::chrono_literals;
  if (duration < 1s) return fmt::format("{}ms", duration.count());
  if (duration % 1h == 0s) return fmt::format("{}h", duration / 1h);
  if (duration % 1min == 0s) return fmt::format("{}m", duration / 1min);
  return fmt::format("{}s", std::chrono::duration<double>(duration).count());
}

}  // namespace rankmesh
