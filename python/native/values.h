#pragma once

#include "rankmesh/comm/types/remote.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

py::object object_of(const Value& value);
CallArguments arguments_of(const py::tuple& positional, const py::dict& keywords);

/// Calls `function` with the GIL, on any thread.
Handler handler_of(py::object function);

/// For object collectives: any object, as the bytes of its pickle.
Value pickled(py::handle object);
/// Takes a list of pickles too.
py::object unpickled(const Value& value);

}  // namespace rankmesh::python
