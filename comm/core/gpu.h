#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace rankmesh::detail {

/// What a backend tells the runtime about this rank's GPU as a whole.
struct Gpu {
  /// GPU work can fail while the program is blocked behind it, and so makes no call that could
  /// throw the error. This says what then happens in a job that has no spares.
  enum class IfUntold : std::uint8_t { kWait, kReleaseKernels, kEndProcess };

  /// Returns the CUDA error that has made the GPU unusable, if there is one. Any thread may call
  /// it.
  std::function<std::optional<std::string>()> error = [] { return std::nullopt; };
  IfUntold if_untold = IfUntold::kWait;
};

}  // namespace rankmesh::detail
