#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/groups/join_jobs.h"
#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/foreign_backend.h"
#include "rankmesh/python/native/group_binding.h"
#include "rankmesh/python/stack/python_stack.h"

namespace rankmesh::python {
namespace {

using Collection = ProcessGroupCollection;
using GivenStore = std::tuple<c10::intrusive_ptr<c10d::Store>, int, int>;

/// Builds the collection. Returns nothing on a spare that the job never needed.
std::optional<Collection> build(const Spec& spec, const std::optional<GivenStore>& store,
                                std::optional<at::Device> device,
                                const std::optional<std::string>& host,
                                const py::object& create_backend, bool for_framework,
                                const std::vector<std::string>& library_folders) {
  Collection::Builder builder(spec);
  if (store) builder.store(std::get<0>(*store), std::get<1>(*store), std::get<2>(*store));
  if (device) builder.device(*device);
  builder.stack_reader(program_stack_reader(library_folders));
  if (for_framework) builder.for_framework();
  if (host) builder.host(*host);
  if (!create_backend.is_none()) builder.backend(foreign_backend(create_backend));
  std::optional<Collection> built = interruptibly([builder] { return builder.try_build(); });
  if (built && !built->device().is_cpu())
    detail::torch_private::DeviceApi(built->device().type()).setDevice(built->device());
  return built;
}

using ChangeFields = std::tuple<int, std::vector<GlobalRank>, std::vector<GlobalRank>>;

std::optional<ChangeFields> last_change(const Collection& self) {
  const std::optional<Change> change = self.last_change();
  if (!change) return std::nullopt;
  return ChangeFields(change->generation, change->lost, change->previous_ranks);
}

Collection joined(const std::string& address, const std::vector<std::string>& jobs,
                  const std::string& job, std::optional<int> rank, std::optional<int> size,
                  at::Device device, CallTimeout timeout, const std::optional<std::string>& secret,
                  const std::optional<std::string>& host,
                  const std::vector<std::string>& library_folders) {
  const Duration limit = timeout ? *timeout : JoinOptions().timeout;
  const detail::StackReader read_stack = program_stack_reader(library_folders);
  const JoinOptions options{rank, size, device, limit, secret, host, read_stack};
  return interruptibly([=] { return join_jobs(address, jobs, job, options); });
}

}  // namespace

void bind_collection(py::module_& module) {
  py::class_<Collection> collection(module, "Collection");
  bind_controls(collection, std::identity());
  collection.def(py::init<>())
      .def("names", &Collection::names)
      .def("get",
           [](const Collection& self, const std::string& name) { return BoundGroup{self[name]}; })
      .def("set", [](Collection& self, const std::string& name,
                     const BoundGroup& group) { self.set(name, group.group); })
      .def("new_group",
           [](Collection& self, const std::string& name, const std::vector<int>& ranks,
              CallTimeout timeout, std::optional<bool> within_node, std::optional<int> within) {
             GroupOptions options{within_node, timeout};
             if (within) options.within = kBoundaries.at(*within);
             return BoundGroup{self.new_group(name, ranks, options)};
           })
      .def("plan", &Collection::plan)
      .def("geometry", [](const Collection& self) { return self.mesh(); })
      .def("part", [](const Collection& self, const std::string& name) { return self.mesh(name); })
      .def("rank", &Collection::rank)
      .def("describe",
           [](const Collection& self) { return self.session().layout->describe(self.rank()); })
      .def("launcher_rank", &Collection::launcher_rank)
      .def("launcher_ranks",
           [](const Collection& self) { return self.session().plan.placement().launcher_ranks; })
      .def("world_size", &Collection::world_size)
      .def("status",
           [](const Collection& self) {
             return interruptibly([=] { return to_json(self.status()); });
           })
      .def("suspend",
           [](const Collection& self, bool offload) {
             blocking(self.suspending_group(), [&] { self.suspend({offload}); });
           })
      .def(
          "resume",
          [](const Collection& self) { blocking(self.suspending_group(), [&] { self.resume(); }); })
      .def("commit_step",
           [](const Collection& self) {
             blocking(self.committing_groups(), [&] { self.commit_step(); });
           })
      .def("close_at_exit",
           [](const Collection& self, bool failure) {
             interruptibly([=] { self.session().close_at_end(failure); });
           })
      .def("is_suspended", &Collection::is_suspended)
      .def("has_failed", &Collection::has_failed)
      .def("regroup", [](const Collection& self) { interruptibly([=] { self.regroup(); }); })
      .def("shrink",
           [](const Collection& self, const std::string& axis) {
             return interruptibly([=] { return self.shrink(axis); });
           })
      .def("generation", &Collection::generation)
      .def("last_change", last_change)
      .def("close", [](const Collection& self, bool failure) {
        interruptibly([=] {
          if (failure) return self.close_after_failure();
          self.close();
        });
      });
  module.def("build", build);
  module.def("join_jobs", joined);
  module.def("ask_job", [](const std::string& address, const std::optional<std::string>& secret) {
    return interruptibly([=] { return to_json(ask_job(address, {secret})); });
  });
}

}  // namespace rankmesh::python
