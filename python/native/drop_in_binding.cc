// The bindings that only the drop-in needs. They let it read and complete the values of a
// spec, and add the groups that a framework makes to a collection.

#include <algorithm>

#include <pybind11/chrono.h>

#include "rankmesh/comm/torch/host_staging.h"
#include "rankmesh/control/log.h"
#include "rankmesh/groups/bootstrap/launcher.h"
#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/python/native/group_binding.h"
#include "rankmesh/topology/spec/group_names.h"
#include "rankmesh/topology/spec/group_options.h"

namespace rankmesh::python {
namespace {

/// Returns a group's options. Unlike Plan::options(), it leaves the timeout unset unless the spec's
/// text gives one.
GroupOptions written_options(const Spec& spec, const std::string& name) {
  GroupOptions options = detail::resolve_options(spec, name);
  const auto gives = [&](const std::string& in) {
    return spec.locations.contains(in + ".timeout");
  };
  if (!gives("runtime") && !gives("groups." + name) &&
      !gives("groups." + detail::without_level(name)))
    options.timeout.reset();
  return options;
}

/// Returns the spec with the given backend and options for `world`. Unless the spec sets
/// runtime.timeout, the world's timeout also applies to the rendezvous.
Spec with_world(Spec spec, const GroupOptions& options, const std::optional<std::string>& backend) {
  if (!spec.locations.contains("runtime.timeout")) spec.runtime.timeout = options.timeout.value();
  spec.runtime.backend = backend;
  const auto entry = std::ranges::find(spec.groups, "world", &GroupSpec::name);
  (entry != spec.groups.end() ? *entry : spec.groups.emplace_back(GroupSpec{.name = "world"}))
      .options = options;
  return spec;
}

void bind_sections(py::module_& module) {
  py::class_<MeshSpec>(module, "MeshSpec")
      .def(py::init<>())
      .def_readwrite("tp", &MeshSpec::tp)
      .def_readwrite("cp", &MeshSpec::cp)
      .def_readwrite("pp", &MeshSpec::pp)
      .def_readwrite("dp", &MeshSpec::dp)
      .def_readwrite("ep", &MeshSpec::ep)
      .def_readwrite("etp", &MeshSpec::etp)
      .def_readwrite("vpp", &MeshSpec::vpp)
      .def_readwrite("optimizer_instances", &MeshSpec::optimizer_instances)
      .def_readwrite("hcp", &MeshSpec::hcp)
      .def_readwrite("order", &MeshSpec::order)
      .def_readwrite("embedding_stages", &MeshSpec::embedding_stages)
      .def_readwrite("position_embedding_stages", &MeshSpec::position_embedding_stages)
      .def_readwrite("expert_optimizer_instances", &MeshSpec::expert_optimizer_instances)
      .def_readwrite("gtp", &MeshSpec::gtp)
      .def_readwrite("egtp", &MeshSpec::egtp)
      .def_readwrite("dynamic_cp", &MeshSpec::dynamic_cp)
      .def_readwrite("min_dynamic_cp", &MeshSpec::min_dynamic_cp);
  py::class_<NcclOptions>(module, "NcclOptions")
      .def_readwrite("is_high_priority_stream", &NcclOptions::is_high_priority_stream)
      .def_readwrite("min_ctas", &NcclOptions::min_ctas)
      .def_readwrite("max_ctas", &NcclOptions::max_ctas)
      .def_readwrite("cga_cluster_size", &NcclOptions::cga_cluster_size)
      .def_readwrite("net_name", &NcclOptions::net_name)
      .def_readwrite("nvls_ctas", &NcclOptions::nvls_ctas)
      .def_readwrite("traffic_class", &NcclOptions::traffic_class)
      .def_readwrite("sharp", &NcclOptions::sharp)
      .def_property(
          "cta_policy",
          [](const NcclOptions& self) {
            return self.cta_policy ? std::optional(static_cast<int>(*self.cta_policy))
                                   : std::nullopt;
          },
          [](NcclOptions& self, int policy) {
            self.cta_policy = static_cast<NcclOptions::CtaPolicy>(policy);
          });
  py::class_<GroupOptions>(module, "GroupOptions")
      .def_readwrite("timeout", &GroupOptions::timeout)
      .def_readonly("nccl", &GroupOptions::nccl);
}

}  // namespace

void bind_drop_in(py::module_& module) {
  using Collection = ProcessGroupCollection;
  bind_sections(module);
  module.attr("LONGEST_TIMEOUT") = kMaxTimeout;
  module.def("torchrun_variables", [] { return detail::torchrun_variables(); })
      .def("mesh_of", [](const Spec& spec) { return spec.mesh; })
      .def("is_packed",
           [](const Spec& spec) { return spec.cluster.placement == ClusterSpec::Placing::kPack; })
      .def("written_options", written_options)
      .def("gives",
           [](const Spec& spec, const std::string& path) { return spec.locations.contains(path); })
      .def("refuse",
           [](const Spec& spec, const std::string& path, const std::string& problem,
              const std::string& fix) { throw SpecError(spec.where(path), problem, fix); })
      .def("with_mesh",
           [](Spec spec, const MeshSpec& mesh) {
             spec.mesh = mesh;
             return spec;
           })
      .def("with_world", with_world)
      .def("add_group",
           [](Collection& self, const std::string& name, const std::vector<int>& ranks,
              const GroupOptions& options, bool may_share) {
             return BoundGroup{self.add_group(name, Ranks(ranks), options, may_share)};
           })
      // Unlike lay_out(), it makes none of the plan's groups.
      .def("describe_by",
           [](const Collection& self, const Spec& spec) {
             const Plan plan(spec, self.session().plan.placement());
             self.session().layout->replace(plan);
             return plan;
           })
      .def("accept_cuda_tensors", detail::accept_cuda_tensors)
      .def("warn", detail::report_warning)
      .def("lay_out", &Collection::lay_out);
}

}  // namespace rankmesh::python
