#include "rankmesh/comm/autograd.h"
#include "rankmesh/comm/hierarchy.h"
#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/casters.h"
#include "rankmesh/python/native/group_binding.h"

namespace rankmesh::python {
namespace {

/// Adapts one of the functions in autograd.h for Python.
template <typename... Rest>
auto bound(at::Tensor (*function)(const Group&, const at::Tensor&, Rest...)) {
  return [function](const BoundGroup& self, const at::Tensor& tensor, Rest... rest) {
    return blocking(self.group, [&] { return function(self.group, tensor, rest...); });
  };
}

struct BoundHierarchy {
  std::vector<Group> levels;
  Hierarchy hierarchy;
};

}  // namespace

void bind_composites(py::module_& module) {
  module.def("copy_to_region", bound(autograd::copy_to_region))
      .def("reduce_from_region", bound(autograd::reduce_from_region))
      .def("scatter_to_region", bound(autograd::scatter_to_region))
      .def("gather_from_region", bound(autograd::gather_from_region))
      .def("all_gather", bound(autograd::all_gather))
      .def("reduce_scatter", bound(autograd::reduce_scatter))
      .def("all_to_all", bound(autograd::all_to_all))
      .def("ring_shift", bound(autograd::ring_shift));

  py::class_<BoundHierarchy>(module, "Hierarchy")
      .def(py::init([](const std::vector<BoundGroup>& given) {
        std::vector<Group> levels;
        for (const BoundGroup& level : given) levels.push_back(level.group);
        return BoundHierarchy{levels, blocking(levels, [&] { return Hierarchy(levels); })};
      }))
      .def("ranks", [](const BoundHierarchy& self) { return self.hierarchy.ranks(); })
      .def("all_reduce",
           [](const BoundHierarchy& self, const at::Tensor& tensor, ReduceOp op,
              CallTimeout timeout) {
             blocking(self.levels, [&] { self.hierarchy.all_reduce(tensor, {op, timeout}); });
           })
      .def("all_gather",
           [](const BoundHierarchy& self, const at::Tensor& tensor, std::int64_t dim,
              CallTimeout timeout) {
             return blocking(self.levels, [&] {
               return self.hierarchy.all_gather(tensor, {.dim = dim, .timeout = timeout});
             });
           })
      .def("reduce_scatter", [](const BoundHierarchy& self, const at::Tensor& tensor, ReduceOp op,
                                std::int64_t dim, CallTimeout timeout) {
        return blocking(self.levels, [&] {
          return self.hierarchy.reduce_scatter(tensor, {.op = op, .dim = dim, .timeout = timeout});
        });
      });
}

}  // namespace rankmesh::python
