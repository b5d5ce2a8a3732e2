#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/comm/runtime/job.h"

namespace rankmesh::detail {

/// Those of one job. A `main` one on the CPU carries the groups there, but not their shadows.
struct JobBackends {
  /// Sets the backends up for one generation.
  [[nodiscard]] Generation start(Job& job, const BackendContext& context) const;
  /// What every rank does once some rank has failed. Empty if there is nothing to do.
  [[nodiscard]] std::function<void()> dumps_on_failure(
      const GroupInfo& world, const std::shared_ptr<Recorder>& recorder) const;

  BackendProvider cpu;
  std::optional<BackendProvider> main;
};

}  // namespace rankmesh::detail
