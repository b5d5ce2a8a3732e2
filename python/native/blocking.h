#pragma once

#include <future>
#include <memory>
#include <thread>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/group.h"
#include "rankmesh/python/native/gil.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

class InterruptWatch;

/// While an instance exists on the main thread, Ctrl-C aborts its groups, unless the program has
/// its own SIGINT handler. On other threads it does nothing. Construct it with the GIL held. The
/// groups must outlive it.
class AbortOnInterrupt {
 public:
  explicit AbortOnInterrupt(c10::ArrayRef<Group> groups);
  AbortOnInterrupt(const AbortOnInterrupt&) = delete;
  AbortOnInterrupt& operator=(const AbortOnInterrupt&) = delete;
  ~AbortOnInterrupt();

 private:
  InterruptWatch* watch_;  ///< It is null if Ctrl-C would not interrupt this thread.
};

/// Call this once, at import. If the setup were left to the first call, two threads could race for
/// it while one of them holds the GIL.
void prepare_for_interrupts();

inline void raise_pending_signal() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

/// Runs `call`, which may block on `groups`, and lets Ctrl-C abort them. Call it with the GIL,
/// which it releases. `call` runs outside functorch's transforms and dispatch modes, which would
/// otherwise wrap the buffers that it allocates.
template <typename Call>
auto blocking(c10::ArrayRef<Group> groups, const Call& call) {
  try {
    const AbortOnInterrupt interruptible(groups);
    const WithoutGil released;
    const auto plain = detail::torch_private::leave_dispatch_modes();
    return call();
  } catch (const Error&) {
    raise_pending_signal();
    throw;
  }
}

/// Runs a `job` that no abort can end, and returns its result. Call it with the GIL. The job runs
/// on a thread of its own, which is left behind on Ctrl-C, so it must own everything that it uses.
template <typename Job>
auto interruptibly(Job job) {
  std::packaged_task<decltype(job())()> task(std::move(job));
  auto done = task.get_future();
  std::thread(std::move(task)).detach();
  const auto is_done = [&] {
    const WithoutGil released;
    return done.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  while (!is_done()) raise_pending_signal();
  return done.get();
}

/// Wraps a Python object so that any thread may copy or drop it without holding the GIL. Using the
/// object itself still needs the GIL.
std::shared_ptr<py::object> share(py::object object);

}  // namespace rankmesh::python
