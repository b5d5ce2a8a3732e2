#include "rankmesh/python/native/values.h"

#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/comm/rpc/server.h"
#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/errors.h"
#include "rankmesh/python/native/gil.h"
#include "rankmesh/python/stack/python_stack.h"

namespace rankmesh::python {
namespace {

/// Unwraps a tensor. A functional collective returns a wrapper, so for one of those this first
/// waits for its values.
at::Tensor tensor_of(py::handle object) {
  const bool pending = !THPVariable_CheckExact(object.ptr()) && py::hasattr(object, "trigger_wait");
  return pending ? object.attr("trigger_wait")().cast<at::Tensor>()
                 : THPVariable_Unpack(object.ptr());
}

/// Converts plain data for a remote call. Throws ArgumentError for any other object.
Value value_of(py::handle object, int depth = 0) {
  if (depth > detail::kMaxValueDepth)
    throw ArgumentError("the value nests deeper than the limit of " +
                        std::to_string(detail::kMaxValueDepth));
  PyObject* raw = object.ptr();
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow != 0) throw ArgumentError("an integer does not fit in 64 signed bits");
    return number;
  }
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyUnicode_Check(raw)) return std::string(py::reinterpret_borrow<py::str>(object));
  if (PyBytes_Check(raw) || PyByteArray_Check(raw))
    return detail::bytes_value(object.cast<std::string_view>());
  if (THPVariable_Check(raw)) return tensor_of(object);
  if (PyList_Check(raw) || PyTuple_Check(raw)) {
    Values items;
    for (const py::handle item : object) items.push_back(value_of(item, depth + 1));
    return PyList_Check(raw) ? to_value(items)
                             : Value(c10::ivalue::Tuple::create(std::move(items)));
  }
  if (!PyDict_Check(raw)) {
    throw ArgumentError(
        std::string("a ") + Py_TYPE(raw)->tp_name +
        " cannot travel in a remote call, because those do not use pickle; send None, bools, "
        "numbers, strings, bytes, tensors, or lists, tuples and dictionaries of these");
  }
  c10::Dict<c10::IValue, c10::IValue> dict(c10::AnyType::get(), c10::AnyType::get());
  for (const py::handle entry : object.attr("items")()) {
    const Value key = value_of(entry[py::int_(0)], depth + 1);
    if (!key.isString() && !key.isScalar())
      throw ArgumentError("a dictionary's keys must be strings, numbers or bools");
    dict.insert(key, value_of(entry[py::int_(1)], depth + 1));
  }
  return dict;
}

/// Keeps Python's thread state for one of our threads alive between calls, because creating it
/// costs more than a small call. It also lets status reports read the thread's Python stack.
class ThreadState {
 public:
  explicit ThreadState(const std::vector<std::string>& library_folders) {
    const WithGil held;
    py::gil_scoped_acquire().inc_ref();
    stack_reader_ = detail::set_stack_reader_of_this_thread(python_stack_reader(library_folders));
  }
  ThreadState(const ThreadState&) = delete;
  ThreadState& operator=(const ThreadState&) = delete;
  ~ThreadState() {  // NOLINT(bugprone-exception-escape): pybind11's own assertions
    if (Py_IsInitialized() == 0) return;
    const WithGil held;
    py::gil_scoped_acquire().dec_ref();
  }

 private:
  std::shared_ptr<void> stack_reader_;
};

bool is_keywords(py::handle object) {
  return PyDict_Check(object.ptr()) && !PyDict_CheckExact(object.ptr()) &&
         py::isinstance(object, py::module_::import("rankmesh._remote").attr("Keywords"));
}

py::list list_of(c10::ArrayRef<Value> values, py::object (*convert)(const Value&)) {
  py::list list;
  for (const Value& value : values) list.append(convert(value));
  return list;
}

}  // namespace

py::object object_of(const Value& value) {
  if (value.isNone()) return py::none();
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt()) return py::int_(value.toInt());
  if (value.isDouble()) return py::float_(value.toDouble());
  if (value.isString()) return py::str(value.toStringRef());
  if (value.isStorage()) return py::bytes(detail::bytes_in(value));
  if (value.isTensor()) return py::cast(value.toTensor());
  if (value.isList()) return list_of(value.toListRef(), object_of);
  if (value.isTuple()) return py::tuple(list_of(value.toTupleRef().elements(), object_of));
  py::dict dict;
  for (const auto& entry : value.toGenericDict())
    dict[object_of(entry.key())] = object_of(entry.value());
  return dict;
}

CallArguments arguments_of(const py::tuple& positional, const py::dict& keywords) {
  CallArguments arguments;
  const auto add_keywords = [&](const py::dict& named) {
    for (const auto& [key, item] : named) {
      if (!PyUnicode_Check(key.ptr())) throw ArgumentError("a keyword's name must be a string");
      auto name = key.cast<std::string>();
      for (const auto& earlier : arguments.keywords) {
        if (earlier.first == name) throw ArgumentError("the keyword '" + name + "' is given twice");
      }
      arguments.keywords.emplace_back(std::move(name), value_of(item));
    }
  };
  add_keywords(keywords);
  for (const py::handle item : positional) {
    if (is_keywords(item)) {
      add_keywords(py::reinterpret_borrow<py::dict>(item));
    } else {
      arguments.positional.push_back(value_of(item));
    }
  }
  return arguments;
}

Handler handler_of(py::object function) {
  const py::object folders = py::module_::import("rankmesh._status").attr("library_folders")();
  return
      [function = share(std::move(function)), libraries = folders.cast<std::vector<std::string>>()](
          const CallArguments& arguments) -> Value {
        static thread_local const ThreadState kKept(libraries);
        const WithGil held;
        try {
          py::dict keywords;
          for (const auto& [name, value] : arguments.keywords)
            keywords[py::str(name)] = object_of(value);
          const py::tuple positional(list_of(arguments.positional, object_of));
          // The function may still be running when the interpreter shuts down.
          PyObject* result = or_wait_for_exit(
              [&] { return PyObject_Call(function->ptr(), positional.ptr(), keywords.ptr()); });
          if (result == nullptr) throw py::error_already_set();
          return value_of(py::reinterpret_steal<py::object>(result));
        } catch (const py::error_already_set& error) {
          throw detail::TracedError(describe_error(error), traceback_of(error));
        }
      };
}

Value pickled(py::handle object) try {
  return detail::bytes_value(
      py::module_::import("pickle").attr("dumps")(object).cast<std::string_view>());
} catch (const py::error_already_set& error) {
  if (!error.matches(PyExc_Exception)) throw;
  throw ArgumentError("the object cannot be pickled: " + describe_error(error));
}

py::object unpickled(const Value& value) {
  if (value.isList()) return list_of(value.toListRef(), unpickled);
  return value.isStorage() ? py::module_::import("pickle").attr("loads")(object_of(value))
                           : object_of(value);
}

}  // namespace rankmesh::python
