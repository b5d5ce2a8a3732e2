#include "rankmesh/python/native/instances.h"

#include <algorithm>
#include <span>
#include <vector>

#include <c10/util/flat_hash_map.h>

namespace rankmesh::python {
namespace {

/// Returns `objects`, together with all the containers that can be reached from them.
std::vector<PyObject*> reachable_from(std::vector<PyObject*> objects) {
  struct Search {
    ska::flat_hash_set<PyObject*> seen;
    std::vector<PyObject*> found;
  } search{{objects.begin(), objects.end()}, std::move(objects)};
  const visitproc visit = [](PyObject* object, void* state) {
    auto& [seen, found] = *static_cast<Search*>(state);
    if (PyObject_IS_GC(object) != 0 && seen.insert(object).second) found.push_back(object);
    return 0;
  };
  for (std::size_t next = 0; next < search.found.size(); ++next) {
    PyObject* object = search.found[next];
    if (PyObject_IS_GC(object) != 0) Py_TYPE(object)->tp_traverse(object, visit, &search);
  }
  return std::move(search.found);
}

}  // namespace

py::list instances_of(const py::type& kind, const py::function& roots) {
  py::list instances;
  const py::object list_objects = py::module_::import("gc").attr("get_objects");
  py::list listed = list_objects();
  const auto items = [&] {
    const std::span all(PySequence_Fast_ITEMS(listed.ptr()), listed.size());
    return std::vector<PyObject*>(all.begin(), all.end());
  };
  std::vector<PyObject*> objects = items();
  // gc.freeze() hides objects from that list. A class is older than its instances, so none of them
  // is hidden unless the class is too.
  if (std::ranges::find(objects, kind.ptr()) == objects.end()) {
    listed = py::list();
    const py::object further = roots();  // It is new, so the collector lists it.
    listed = list_objects();
    objects = reachable_from(items());
  }
  for (PyObject* object : objects) {
    if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(kind.ptr())) != 0)
      instances.append(py::handle(object));
  }
  return instances;
}

}  // namespace rankmesh::python
