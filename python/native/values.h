#pragma once

#include "rankmesh/comm/types/remote.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Converts the data of a remote call to a Python object. Like every function here, it needs the
/// GIL.
py::object object_of(const Value& value);
/// Converts the arguments of a remote call. A positional `Keywords` adds to the keywords. Throws
/// ArgumentError if one is not plain data.
CallArguments arguments_of(const py::tuple& positional, const py::dict& keywords);

/// Returns a handler that any thread may call. It takes the GIL, and calls `function`.
Handler handler_of(py::object function);

/// Pickles any object for an object collective. Throws ArgumentError if that fails.
Value pickled(py::handle object);
/// Unpickles a value, or each item of a list of them.
py::object unpickled(const Value& value);

}  // namespace rankmesh::python
