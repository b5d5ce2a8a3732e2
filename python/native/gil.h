// Before 3.13.8, Python ends a thread that wants the GIL once the interpreter is shutting down. It
// does so by unwinding, which aborts the process in C++ frames. With these, such a thread waits for
// the process to end instead, as it does in later versions.

#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include <optional>

#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// `enter` may take the GIL, and must hold nothing that has a destructor.
template <typename Enter>
auto or_wait_for_exit(const Enter& enter) try {
  return enter();
} catch (const abi::__forced_unwind&) {
  while (true) pause();
}

class WithGil {
 public:
  WithGil() {
    or_wait_for_exit([&] { held_.emplace(); });
  }

 private:
  std::optional<py::gil_scoped_acquire> held_;
};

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

/// For a function that may still be running when the interpreter shuts down.
inline py::object call_python(py::handle function, const py::tuple& positional,
                              const py::dict& keywords) {
  PyObject* result = or_wait_for_exit(
      [&] { return PyObject_Call(function.ptr(), positional.ptr(), keywords.ptr()); });
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace rankmesh::python
