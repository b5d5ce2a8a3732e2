#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "rankmesh/comm/backends/backend.h"
#include "rankmesh/comm/runtime/job.h"

namespace rankmesh::detail {

/// Those of one job. A `main` one on the CPU carries the groups there, but not their shadows.
struct Backends {
  /// The transports of one generation.
  [[nodiscard]] Generation start(Job& job, const BackendContext& context) const;
  /// What every rank does once some rank has failed. Empty if there is nothing to do.
  [[nodiscard]] std::function<void()> dumps_on_failure(
      const GroupInfo& world, const std::shared_ptr<Recorder>& recorder) const;

  Backend cpu;
  std::optional<Backend> main;
};

}  // namespace rankmesh::detail
