#include <string>

#include "rankmesh/advisor/json_interface.h"
#include "rankmesh/python/native/blocking.h"

namespace rankmesh::python {

void bind_advisor(py::module_& module) {
  module
      .def("advise",
           [](const std::string& request) {
             return interruptibly([=] { return advisor::advise_in_json(request); });
           })
      .def("estimate", [](const std::string& run) {
        return interruptibly([=] { return advisor::estimate_in_json(run); });
      });
}

}  // namespace rankmesh::python
