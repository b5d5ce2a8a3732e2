#pragma once

#include "rankmesh/comm/group.h"
#include "rankmesh/python/native/casters.h"
#include "rankmesh/python/native/gil.h"

namespace rankmesh::python {

/// A group as Python holds it. Each operation is bound once for both of its forms: if `is_async` is
/// set, the operation returns a Pending instead of waiting.
struct BoundGroup {
  Group group;
  bool is_async = false;
};

/// Binds the methods that a group and a collection have in common. `of` returns the Group or the
/// collection inside a `T`.
template <typename T>
void bind_controls(py::class_<T>& bound, auto of) {
  const py::call_guard<WithoutGil> released;
  const auto def = [&](const char* name, auto method) { bound.def(name, method, released); };
  def("device", [=](T& self) { return of(self).device(); });
  def("set_timeout", [=](T& self, Timeout timeout) { of(self).set_timeout(timeout); });
  def("timeout_ms", [=](T& self) { return of(self).timeout().count(); });
  def("abort", [=](T& self) { of(self).abort(); });
  def("set_checks",
      [=](T& self, bool mismatch, bool nan) { of(self).set_checks({mismatch, nan}); });
  def("checks",
      [=](T& self) { return std::pair(of(self).checks().mismatch, of(self).checks().nan); });
  def("dump_trace", [=](T& self) { return of(self).dump_trace(); });
  def("reset_trace", [=](T& self) { of(self).reset_trace(); });
  def("set_timing", [=](T& self, bool on) { of(self).set_timing(on); });
}

}  // namespace rankmesh::python
