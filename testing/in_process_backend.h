#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail {

/// The backend for ranks that are threads of one process. It buffers nothing, so a primitive
/// completes only once all of its participants have started it. Any thread may use it.
class InProcessBackend {
 public:
  explicit InProcessBackend(int process_count);

  /// Returns the factory for the communicators of one generation, in which rank r is
  /// `processes[r]`.
  [[nodiscard]] HostFactory factory(const Ranks& processes) const;

  /// Makes every primitive that needs `process` fail, now and later.
  void kill(int process) const;
  /// Makes the waits that are in progress time out.
  void expire_waits() const;
  /// Aborts every primitive, now and later.
  void shut_down() const;

  /// Calls `inspect` with the number of threads that each process has waiting in this backend. No
  /// wait can end until it returns.
  void inspect_waiters(const std::function<void(const std::vector<int>& waiters)>& inspect) const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace rankmesh::detail
