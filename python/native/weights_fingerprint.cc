#include "rankmesh/python/native/weights_fingerprint.h"

#include <algorithm>

#include <torch/csrc/autograd/python_variable.h>

#include "rankmesh/reshard/staleness.h"

namespace rankmesh::python {

namespace {

/// The positions in `table_names_`.
enum Table : std::uint8_t { kChildren, kParameters, kBuffers, kHooks };

/// Recording a value may run Python code, during which another thread could drop an object.
py::object held(PyObject* object) {
  return py::reinterpret_borrow<py::object>(object);
}

}  // namespace

WeightsFingerprint::WeightsFingerprint(const py::dict& names)
    : unsaved_buffers_(names["unsaved_buffers"]),
      local_tensor_(names["local_tensor"]),
      spec_(names["spec"]),
      shard_class_(names["shard_class"]),
      table_names_{names["children"], names["parameters"], names["buffers"]} {
  for (const py::handle name : names["hook_tables"]) table_names_.push_back(held(name.ptr()));
}

// Nearly all of the time goes on cache misses, as each module's tables are separate objects. So
// this visits the modules breadth first and takes each step for a batch of them, which lets the
// misses of different modules overlap.
void WeightsFingerprint::add_modules(const py::list& roots) {
  constexpr std::size_t kBatch = 32;
  fingerprint.add(std::ssize(roots));
  std::vector<Visit> visits;
  for (const py::handle root : roots) visits.push_back({held(root.ptr())});
  std::vector<py::object> attributes;
  std::vector<py::object> tables;
  std::vector<py::object> weights;
  for (std::size_t first = 0, end = 0; first < visits.size() && fingerprint.is_valid();
       first = end) {
    end = std::min(first + kBatch, visits.size());
    for (std::size_t each = first; each < end; ++each) {
      PyObject* dict = PyObject_GenericGetDict(visits[each].module.ptr(), nullptr);
      if (dict == nullptr) throw py::error_already_set();
      attributes.push_back(py::reinterpret_steal<py::object>(dict));
    }
    for (const py::object& dict : attributes) {
      for (const py::object& name : table_names_)
        tables.push_back(held(PyDict_GetItemWithError(dict.ptr(), name.ptr())));
    }
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    for (std::size_t each = first; each < end; ++each) {
      const auto own =
          std::span(tables).subspan((each - first) * table_names_.size(), table_names_.size());
      add_tables(own, attributes[each - first], weights);
      add_children(own[kChildren], each, visits);
    }
    for (const py::object& weight : weights) add_tensor(weight.ptr(), false);
    for (auto* batch : {&attributes, &tables, &weights}) batch->clear();
  }
}

void WeightsFingerprint::add_values(const py::dict& values) {
  add_items(values.ptr(), [&](PyObject* value) { add_value(value); });
}

void WeightsFingerprint::add_tables(std::span<const py::object> tables,
                                    const py::object& attributes,
                                    std::vector<py::object>& weights) {
  for (const py::object& hooks : tables.subspan(kHooks))
    add_items(hooks.ptr(), [](PyObject* /*hook*/) {});
  const auto keep = [&](PyObject* weight) { weights.push_back(held(weight)); };
  add_items(tables[kParameters].ptr(), keep);
  const std::size_t without_buffers = weights.size();
  add_items(tables[kBuffers].ptr(), keep);
  if (weights.size() == without_buffers) return;
  const py::object unsaved = held(PyDict_GetItem(attributes.ptr(), unsaved_buffers_.ptr()));
  if (!unsaved) return fingerprint.invalidate();
  fingerprint.add(static_cast<std::int64_t>(py::len(unsaved)));
  for (const py::handle name : unsaved) add_hash(name.ptr());
}

void WeightsFingerprint::add_children(const py::object& children, std::size_t parent,
                                      std::vector<Visit>& visits) {
  add_address(Py_TYPE(visits[parent].module.ptr()));
  add_items(children.ptr(), [&](PyObject* child) {
    // A module may contain itself.
    for (std::optional above = parent; above; above = visits[*above].parent) {
      if (visits[*above].module.ptr() == child) return fingerprint.invalidate();
    }
    visits.push_back({held(child), parent});
  });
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
  fingerprint.add(PyDict_GET_SIZE(dict));
  if (PyDict_GET_SIZE(dict) == 0) return;
  for (const auto& [key, value] : py::reinterpret_borrow<py::dict>(dict)) {
    if (!fingerprint.is_valid()) return;
    const py::object held_value = held(value.ptr());
    add_hash(key.ptr());
    fingerprint.add(value.is_none() ? 0 : 1);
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
