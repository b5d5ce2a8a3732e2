#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace rankmesh::detail {

/// What a backend tells the runtime about this rank's GPU, apart from any communicator.
struct Gpu {
  /// What to do in a job that cannot recover, when GPU work has failed and the program makes no
  /// call from which that could be thrown.
  enum class IfUntold : std::uint8_t { kWait, kReleaseKernels, kEndProcess };

  /// The CUDA error that has made the GPU unusable, if there is one. Any thread may ask.
  std::function<std::optional<std::string>()> error = [] { return std::nullopt; };
  IfUntold if_untold = IfUntold::kWait;
};

}  // namespace rankmesh::detail
