// This binds methods so that Python calls them without pybind11's dispatcher, whose search for
// overloads and types costs as much as a GPU launch. Such methods take only positional arguments.

#pragma once

#include <cxxabi.h>

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/python_variable.h>

#include "rankmesh/python/native/casters.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Converts an argument to a `T`, and throws TypeError if it cannot.
template <typename T>
struct Loader {
  static T load(PyObject* source) {
    py::detail::make_caster<T> caster;
    if (!caster.load(source, /*convert=*/true)) {
      throw py::type_error(std::string("an argument of type ") + Py_TYPE(source)->tp_name +
                           " is incompatible: " + std::string(decltype(caster)::name.text) +
                           " is needed");
    }
    return py::detail::cast_op<T>(std::move(caster));
  }
};

template <>
inline std::int64_t Loader<std::int64_t>::load(PyObject* source) {
  const std::int64_t number = PyLong_AsLongLong(source);
  if (number == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return number;
}

template <>
inline at::Tensor Loader<at::Tensor>::load(PyObject* source) {
  if (THPVariable_Check(source)) return THPVariable_Unpack(source);
  throw py::type_error(std::string("an argument of type ") + Py_TYPE(source)->tp_name +
                       " is incompatible: torch.Tensor is needed");
}

/// Returns a sequence as a list or a tuple, whose items can be read directly.
inline py::object items_of(PyObject* source) {
  if (PyList_Check(source) || PyTuple_Check(source))
    return py::reinterpret_borrow<py::object>(source);
  if (PySequence_Check(source) == 0 || PyUnicode_Check(source) || PyBytes_Check(source))
    throw py::type_error(std::string("a list is needed, not ") + Py_TYPE(source)->tp_name);
  return py::tuple(py::reinterpret_borrow<py::object>(source));
}

template <typename T>
struct Loader<std::vector<T>> {
  static std::vector<T> load(PyObject* source) {
    const py::object items = items_of(source);
    std::vector<T> loaded;
    loaded.reserve(PySequence_Fast_GET_SIZE(items.ptr()));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.ptr()); ++i)
      loaded.push_back(Loader<T>::load(PySequence_Fast_GET_ITEM(items.ptr(), i)));
    return loaded;
  }
};

/// Loads a rankmesh.Transfer, which is a named tuple.
template <>
struct Loader<Transfer> {
  static Transfer load(PyObject* source) {
    const py::object items = items_of(source);
    if (PySequence_Fast_GET_SIZE(items.ptr()) != 3) throw py::type_error("a Transfer is needed");
    PyObject** fields = PySequence_Fast_ITEMS(items.ptr());
    return {Loader<bool>::load(fields[0]) ? Transfer::Direction::kSend : Transfer::Direction::kRecv,
            Loader<at::Tensor>::load(fields[1]), Loader<Peer>::load(fields[2])};
  }
};

/// Runs `body` for Python's C API. Returns a new reference to its result, or sets Python's
/// exception and returns null.
template <typename Body>
PyObject* to_python(const Body& body) try {
  return body().release().ptr();
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
} catch (const abi::__forced_unwind&) {
  throw;
} catch (...) {
  py::detail::try_translate_exceptions();
  return nullptr;
}

template <typename Function, typename Self, typename... Arguments>
PyMethodDef fast_method(const char* name,
                        py::object (Function::* /*call*/)(const Self&, Arguments...) const) {
  const auto call = +[](PyObject* self, PyObject* const* given, Py_ssize_t count) {
    return to_python([&] {
      if (count != sizeof...(Arguments)) throw py::type_error("wrong number of arguments");
      // Python has checked the type of `self`.
      auto* instance = reinterpret_cast<py::detail::instance*>(self);
      const Self& own = *instance->get_value_and_holder().value_ptr<Self>();
      return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        return Function()(own, Loader<std::remove_cvref_t<Arguments>>::load(given[kIndex])...);
      }(std::index_sequence_for<Arguments...>());
    });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)), METH_FASTCALL};
}

/// Adds a method as `type.def` does. `Function` must be a lambda that captures nothing and returns
/// a py::object.
template <typename Self, typename Function>
void def_fast(py::class_<Self>& type, const char* name, Function /*function*/) {
  static PyMethodDef method = fast_method(name, &Function::operator());
  type.attr(name) = py::reinterpret_steal<py::object>(
      PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &method));
}

}  // namespace rankmesh::python
