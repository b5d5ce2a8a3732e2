#pragma once

#include <exception>

#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Converts one of the library's errors to the matching exception of rankmesh.errors. Any other
/// exception is rethrown. Call it with the GIL.
py::object python_error(const std::exception_ptr& error);

/// Returns a Python exception's type and message, as in "ValueError: text". Call it with the GIL.
std::string describe_error(const py::error_already_set& error);
/// Returns what Python would print for the exception. Call it with the GIL.
std::string traceback_of(const py::error_already_set& error);

}  // namespace rankmesh::python
