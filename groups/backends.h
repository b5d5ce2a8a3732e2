#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/comm/runtime/job.h"

namespace rankmesh::detail {

/// The backends that one job uses.
struct JobBackends {
  /// Sets the backends up for one generation, and returns the factories of that generation's
  /// communicators.
  [[nodiscard]] Generation start(Job& job, const BackendContext& context) const;
  /// Returns a function that writes the flight recorder's dumps, which every rank runs once any
  /// rank has failed. The function is empty if there is nothing to write.
  [[nodiscard]] std::function<void()> dumps_on_failure(
      const GroupInfo& world, const std::shared_ptr<Recorder>& recorder) const;

  /// Carries the shadows, and also the groups themselves if there is no `main` backend.
  BackendProvider cpu;
  /// Carries the groups, on a device or on the CPU, but never their shadows.
  std::optional<BackendProvider> main;
};

}  // namespace rankmesh::detail
