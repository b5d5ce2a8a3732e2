// Guards that take and release the GIL, and are safe while the interpreter shuts down.
//
// Before 3.13.8, Python ends any thread that asks for the GIL during shutdown. It does so by
// unwinding the stack, which aborts the process if there are C++ frames on it. With these guards,
// such a thread instead waits for the process to end, as it does in later versions of Python.

#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include <optional>

#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Runs `enter`, which may take the GIL, and never returns if Python tries to end the thread.
/// `enter` must not hold any object that has a destructor.
template <typename Enter>
auto or_wait_for_exit(const Enter& enter) try {
  return enter();
} catch (const abi::__forced_unwind&) {
  while (true) pause();
}

/// Holds the GIL while it exists. Any thread may construct one.
class WithGil {
 public:
  WithGil() {
    or_wait_for_exit([&] { held_.emplace(); });
  }

 private:
  std::optional<py::gil_scoped_acquire> held_;
};

/// Releases the GIL while it exists. The thread must hold the GIL beforehand.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    or_wait_for_exit([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace rankmesh::python
