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

/// While one lives on the main thread, Ctrl-C aborts its groups, unless the program has a SIGINT
/// handler of its own. Make it with the GIL. The groups must outlive it.
class AbortOnInterrupt {
 public:
  explicit AbortOnInterrupt(c10::ArrayRef<Group> groups);
  AbortOnInterrupt(const AbortOnInterrupt&) = delete;
  AbortOnInterrupt& operator=(const AbortOnInterrupt&) = delete;
  ~AbortOnInterrupt();

 private:
  InterruptWatch* watch_;  ///< null if Ctrl-C would not reach this thread
};

/// Call it once, at import, so that no two threads race to do the same under the GIL.
void prepare_for_interrupts();

inline void raise_pending_signal() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

/// Runs a call on `groups` without the GIL, and outside functorch's transforms and dispatch modes,
/// which would wrap the buffers that it makes.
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

/// For what no abort can end. It runs on a thread of its own, which Ctrl-C leaves behind.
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

/// A Python object that any thread may copy or drop. Using it takes the GIL.
std::shared_ptr<py::object> share(py::object object);

}  // namespace rankmesh::python
