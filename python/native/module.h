#pragma once

#include <torch/csrc/utils/pybind.h>

namespace rankmesh::python {

namespace py = pybind11;

/// Each of these sets up one part of rankmesh._native, at import. That module is private: the
/// documented interface is the Python package that wraps it.
void translate_errors();
void bind_plan(py::module_& module);
void bind_advisor(py::module_& module);
void bind_pending(py::module_& module);
void bind_group(py::module_& module);
void bind_composites(py::module_& module);
void bind_reshard(py::module_& module);
void bind_collection(py::module_& module);
void bind_drop_in(py::module_& module);
void bind_testing(py::module_& module);
void bind_nccl(py::module_& module);

}  // namespace rankmesh::python
