#pragma once

#include <exception>

#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// The exception from rankmesh.errors for one of the library's. Any other is thrown again.
py::object python_error(const std::exception_ptr& error);

/// "ValueError: text". Call it with the GIL.
std::string describe_error(const py::error_already_set& error);

}  // namespace rankmesh::python
