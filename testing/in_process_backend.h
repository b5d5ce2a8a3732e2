#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "rankmesh/comm/core/host_communicator.h"

namespace rankmesh::detail {

/// The backend for ranks that are threads of one process. It buffers nothing: a primitive
/// completes only once all who take part have started it. Thread-safe.
class InProcessBackend {
 public:
  explicit InProcessBackend(int process_count);

  /// Of one generation, whose rank r is `processes[r]`.
  [[nodiscard]] HostFactory factory(const Ranks& processes) const;

  /// Whatever needs `process` fails, now and later.
  void kill(int process) const;
  /// The waits that are in progress time out.
  void expire_waits() const;
  /// Everything is aborted, now and later.
  void shut_down() const;

  /// Runs `inspect` while no wait can end, on the number of threads that wait for each process.
  void inspect_waiters(const std::function<void(const std::vector<int>& waiters)>& inspect) const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace rankmesh::detail
