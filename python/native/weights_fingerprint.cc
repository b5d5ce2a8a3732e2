#include "rankmesh/python/native/weights_fingerprint.h"

#include <algorithm>

#include <torch/csrc/autograd/python_variable.h>

#include "rankmesh/reshard/staleness.h"

namespace rankmesh::python {

WeightsFingerprint::WeightsFingerprint(const py::dict& names)
    : children_(names["children"]),
      parameters_(names["parameters"]),
      buffers_(names["buffers"]),
      unsaved_buffers_(names["unsaved_buffers"]),
      local_tensor_(names["local_tensor"]),
      spec_(names["spec"]),
      shard_class_(names["shard_class"]),
      hook_tables_(names["hook_tables"].cast<std::vector<py::object>>()) {}

void WeightsFingerprint::add_modules(const py::list& roots) {
  fingerprint.add(std::ssize(roots));
  for (const py::handle root : roots) add_module(root.ptr());
}

void WeightsFingerprint::add_values(const py::dict& values) {
  add_items(values.ptr(), [&](PyObject* value) { add_value(value); });
}

void WeightsFingerprint::add_module(PyObject* module) {
  if (std::ranges::find(ancestors_, module) != ancestors_.end()) return fingerprint.invalidate();
  const auto attributes =
      py::reinterpret_steal<py::object>(PyObject_GenericGetDict(module, nullptr));
  if (!attributes) throw py::error_already_set();
  const auto attribute = [&](const py::object& name) {
    return PyDict_GetItem(attributes.ptr(), name.ptr());
  };

  add_address(Py_TYPE(module));
  for (const py::object& name : hook_tables_) add_items(attribute(name), [](PyObject* /*hook*/) {});
  const auto add_weight = [&](PyObject* value) { add_tensor(value, false); };
  add_items(attribute(parameters_), add_weight);
  PyObject* unsaved = nullptr;
  add_items(attribute(buffers_), [&](PyObject* value) {
    add_weight(value);
    unsaved = attribute(unsaved_buffers_);
  });
  if (unsaved != nullptr) {
    for (const py::handle name : py::handle(unsaved)) add_hash(name.ptr());
  }
  ancestors_.push_back(module);
  add_items(attribute(children_), [&](PyObject* child) { add_module(child); });
  ancestors_.pop_back();
}

void WeightsFingerprint::add_value(PyObject* value) {
  const py::handle object(value);
  if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
    fingerprint.add(PySequence_Fast_GET_SIZE(value));
    for (const py::handle each : object) {
      // A list may contain itself.
      PyList_Check(each.ptr()) ? fingerprint.invalidate() : add_value(each.ptr());
    }
  } else if (py::type::handle_of(object).is(shard_class_)) {
    add_tensor(object.attr("tensor").ptr(), true);
    add_numbers(object.attr("global_shape"));
    add_numbers(object.attr("offset"));
    add_hash(py::bool_(object.attr("padded")).ptr());
  } else {
    add_tensor(value, true);
  }
}

void WeightsFingerprint::add_tensor(PyObject* value, bool may_go_stale) {
  add_address(Py_TYPE(value));
  auto plain = py::reinterpret_borrow<py::object>(value);
  if (THPVariable_Check(value) &&
      THPVariable_Unpack(value).key_set().has(c10::DispatchKey::Python)) {
    add_hash(py::getattr(plain, spec_, py::none()).ptr());
    plain = py::getattr(plain, local_tensor_, py::none());
  }
  if (!THPVariable_Check(plain.ptr())) return fingerprint.invalidate();
  const at::Tensor& tensor = THPVariable_Unpack(plain.ptr());
  fingerprint.add(tensor);
  if (!fingerprint.is_valid()) return;
  if (may_go_stale) fingerprint.add(detail::reshard::looks_stale(tensor) ? 1 : 0);
  tensors.push_back(tensor);
}

void WeightsFingerprint::add_numbers(const py::object& numbers) {
  if (!PyTuple_Check(numbers.ptr()) && !PyList_Check(numbers.ptr()))
    return fingerprint.invalidate();
  fingerprint.add(PySequence_Fast_GET_SIZE(numbers.ptr()));
  for (const py::handle number : numbers) {
    if (!PyLong_Check(number.ptr())) return fingerprint.invalidate();
    int overflow = 0;
    fingerprint.add(PyLong_AsLongLongAndOverflow(number.ptr(), &overflow));
    if (overflow != 0) fingerprint.invalidate();
  }
}

void WeightsFingerprint::add_items(PyObject* dict, c10::function_ref<void(PyObject*)> add_one) {
  if (dict == nullptr || !PyDict_Check(dict)) return fingerprint.invalidate();
  // A value may run Python code, during which another thread could drop these objects.
  const auto held = py::reinterpret_borrow<py::dict>(dict);
  fingerprint.add(PyDict_GET_SIZE(dict));
  for (const auto& [key, value] : held) {
    if (!fingerprint.is_valid()) return;
    const auto held_value = py::reinterpret_borrow<py::object>(value);
    add_hash(key.ptr());
    if (!value.is_none()) add_one(value.ptr());
  }
}

void WeightsFingerprint::add_hash(PyObject* object) {
  fingerprint.add(py::hash(object));
}

void WeightsFingerprint::add_address(const void* object) {
  fingerprint.add(reinterpret_cast<std::intptr_t>(object));
}

}  // namespace rankmesh::python
