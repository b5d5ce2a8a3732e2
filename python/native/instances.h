#pragma once

#include "rankmesh/python/native/module.h"

namespace rankmesh::python {

/// Returns every living instance of the class `kind`. An instance that gc.freeze() has hidden from
/// the collector is found if it can be reached from an object that is not hidden, or from the
/// result of calling `roots`.
///
/// Python code could not do this safely. It may release the GIL while it holds the collector's
/// list, and another thread then fails to resize a tuple that is on that list.
py::list instances_of(const py::type& kind, const py::function& roots);

}  // namespace rankmesh::python
