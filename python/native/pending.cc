// The class rankmesh.Pending. It uses Python's C API directly, because creating and destroying an
// instance of a pybind11 class would double the cost of an asynchronous call.

#include "rankmesh/python/native/pending.h"

#include <array>

#include "rankmesh/python/native/fast_methods.h"

namespace rankmesh::python {
namespace {

struct PendingObject {
  PyObject head;
  AnyPending* pending;
};

PyTypeObject* pending_type = nullptr;

AnyPending& pending_in(PyObject* self) {
  return *reinterpret_cast<PendingObject*>(self)->pending;
}

PyObject* wait_for_pending(PyObject* self, PyObject* /*none*/) {
  return to_python([&] { return pending_in(self).wait(); });
}

PyObject* synchronize_pending(PyObject* self, PyObject* /*none*/) {
  return to_python([&] { return pending_in(self).synchronize(); });
}

PyObject* is_pending_ready(PyObject* self, PyObject* /*none*/) {
  return to_python([&] { return py::bool_(pending_in(self).ready()); });
}

PyObject* describe_pending(PyObject* self) {
  return to_python([&] {
    return py::str(pending_in(self).ready() ? "<Pending, ready>" : "<Pending, in progress>");
  });
}

void drop_pending(PyObject* self) {
  delete &pending_in(self);
  PyObject_Free(self);
  Py_DECREF(pending_type);
}

}  // namespace

py::object python_pending(std::unique_ptr<AnyPending> pending) {
  PendingObject* made = PyObject_New(PendingObject, pending_type);
  if (made == nullptr) throw py::error_already_set();
  made->pending = pending.release();
  return py::reinterpret_steal<py::object>(&made->head);
}

void bind_pending(py::module_& module) {
  static std::array<PyMethodDef, 5> methods = {{
      {"wait", wait_for_pending, METH_NOARGS,
       "wait($self, /)\n--\n\nReturns the result. For CUDA tensors it makes the current stream "
       "wait, and does not block the host."},
      {"synchronize", synchronize_pending, METH_NOARGS,
       "synchronize($self, /)\n--\n\nLike `wait`, but blocks the host until a CUDA operation is "
       "done."},
      {"ready", is_pending_ready, METH_NOARGS,
       "ready($self, /)\n--\n\nReturns whether the operation has finished or failed. Call `wait` "
       "before using its tensors."},
      {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, nullptr},
      {},
  }};
  const char* doc =
      "An operation in progress. It keeps its tensors alive, and dropping it is safe.";
  std::array<PyType_Slot, 5> slots = {{
      {Py_tp_doc, const_cast<char*>(doc)},
      {Py_tp_methods, methods.data()},
      {Py_tp_repr, reinterpret_cast<void*>(describe_pending)},
      {Py_tp_dealloc, reinterpret_cast<void*>(drop_pending)},
      {},
  }};
  PyType_Spec spec = {"rankmesh.Pending", sizeof(PendingObject), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw py::error_already_set();
  pending_type = reinterpret_cast<PyTypeObject*>(type);
  module.attr("Pending") = py::handle(type);
}

}  // namespace rankmesh::python
