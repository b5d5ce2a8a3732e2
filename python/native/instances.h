#pragma once

#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Every living instance of the class `kind`. Objects that gc.freeze() has hidden from the
/// collector are found if they can be reached from the other objects, or from what the function
/// `roots` returns.
///
/// Python code could not do this safely: it may give up the GIL while it holds the collector's
/// list, and another thread then fails to resize a tuple that is on that list.
py::list instances_of(const py::type& kind, const py::function& roots);

}  // namespace rankmesh::python
