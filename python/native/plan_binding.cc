#include <array>

#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/casters.h"
#include "rankmesh/topology/mesh/grids.h"
#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::python {
namespace {

void bind_spec(py::module_& module) {
  py::class_<Spec>(module, "Spec")
      .def("expect_world_size",
           [](Spec& self, int processes) {
             const int world_size = processes - self.runtime.spares.value_or(0);
             // If the two sizes differ, Plan throws an error that points to the line in the spec.
             if (self.world_size.value_or(world_size) != world_size)
               std::ignore = Plan(self, world_size);
             self.world_size = world_size;
           })
      .def("backend", [](const Spec& self) { return self.runtime.backend; })
      .def("connects_eagerly",
           [](const Spec& self) { return self.runtime.connect == RuntimeSpec::Connect::kEager; })
      .def("device", [](const Spec& self) {
        return std::array{"auto", "cpu", "cuda"}.at(static_cast<std::size_t>(self.runtime.device));
      });
  module
      .def("load_spec",
           [](const std::string& file, const Overrides& overrides) {
             return interruptibly([=] { return load_spec(file, overrides); });
           })
      .def("parse_spec",
           [](const std::string& text, const std::string& file, const Overrides& overrides) {
             return interruptibly([=] { return parse_spec(text, file, overrides); });
           })
      .def("builtin_group_names", detail::builtin_group_names);
}

void bind_mesh(py::module_& module) {
  py::class_<Mesh>(module, "Mesh")
      .def("name", &Mesh::name)
      .def("offset", &Mesh::offset)
      .def("size", &Mesh::size)
      .def("is_megatrons", &Mesh::is_megatrons)
      .def("axes",
           [](const Mesh& self) {
             std::vector<std::pair<std::string, int>> all;
             for (const auto& axes : {self.axes(), self.other_axes()}) {
               for (const auto& [name, size] : axes) all.emplace_back(name, size);
             }
             return all;
           })
      .def("coordinate", &Mesh::coordinate)
      .def("sizes",
           [](const Mesh& self) {
             const auto [world, tp, cp, pp, dp, ep, etp, edp, vpp, instances, expert_instances, gtp,
                         egtp] = self.sizes();
             return std::vector{
                 world, tp, cp, pp, dp, ep, etp, edp, vpp, instances, expert_instances, gtp, egtp};
           })
      .def("dynamic_cp", &Mesh::dynamic_cp)
      .def("coordinates",
           [](const Mesh& self, GlobalRank rank) {
             const auto [tp, cp, dp, pp] = self.coordinates(rank);
             return std::vector{tp, cp, dp, pp};
           })
      .def("expert_coordinates",
           [](const Mesh& self, GlobalRank rank) {
             const auto [etp, ep, edp, pp] = self.expert_coordinates(rank);
             return std::vector{etp, ep, edp, pp};
           })
      .def("rank_with", &Mesh::rank_with)
      .def("directions", [](const Mesh& self) { return self.grids().axis_names(); })
      .def("is_first_stage", &Mesh::is_first_stage)
      .def("is_last_stage", &Mesh::is_last_stage)
      .def("next_stage", &Mesh::next_stage)
      .def("prev_stage", &Mesh::prev_stage);
}

}  // namespace

void bind_plan(py::module_& module) {
  bind_spec(module);
  bind_mesh(module);
  py::class_<Plan>(module, "Plan")
      .def(py::init<Spec, std::optional<int>>())
      .def("world_size", &Plan::world_size)
      .def("mesh", &Plan::mesh)
      .def("mesh_names", &Plan::mesh_names)
      .def("group_names", &Plan::group_names)
      .def("warnings", &Plan::warnings)
      .def("describe", [](const Plan& self, GlobalRank rank) { return self.describe(rank); })
      .def("group_of", &Plan::group_of)
      .def("groups", &Plan::groups);
}

}  // namespace rankmesh::python
