// Binds TorchNcclBackend as a subclass of torch's NCCL class. Without this, Python would see it as
// a plain c10d Backend.

#ifdef USE_C10D_NCCL

#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "rankmesh/comm/backends/nccl/flight_record.h"
#include "rankmesh/comm/backends/nccl/torch_backend.h"
#include "rankmesh/comm/torch/backend.h"
#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/python/native/gil.h"
#include "rankmesh/python/native/module.h"

namespace rankmesh::python {
namespace {

using detail::TorchNcclBackend;
using BoundBackend =
    py::class_<TorchNcclBackend, TorchNcclBackend::Base, c10::intrusive_ptr<TorchNcclBackend>>;

void refuse_if_on_ipc(const TorchNcclBackend& backend, const std::string& method) {
  const auto group = detail::group_behind(backend.front());
  const auto communicator = group->channels()->connected(/*on_device=*/true);
  if (communicator && communicator->name() == "ipc") {
    throw ArgumentError(method + " needs an NCCL communicator, and " + group->name +
                        " has none, because its members share a GPU and use CUDA IPC");
  }
}

/// Overrides in Python the methods of torch's class that are not virtual in C++, and so would not
/// reach our group.
void bind_own_methods(BoundBackend& backend) {
  const py::object base = py::type::of<TorchNcclBackend::Base>();
  // These need a communicator. A group of one has none until it is asked for, even after a barrier.
  for (const char* name : {"_comm_ptr", "register_mem_pool"}) {
    backend.def(name,
                [name, inherited = py::object(base.attr(name)).release()](
                    const py::object& self, const py::args& arguments, const py::kwargs& named) {
                  auto& own = self.cast<TorchNcclBackend&>();
                  refuse_if_on_ipc(own, name);
                  own.connect_if_alone();
                  return inherited(self, *arguments, **named);
                });
  }
  backend.def_property_readonly("comm_ptr",
                                [](const py::object& self) { return self.attr("_comm_ptr")(); });
  backend.def("_is_initialized", [](TorchNcclBackend& self) { return self.is_connected(); });
  // If the default group is bound to a device, `new_group` calls this on the ranks that are not in
  // the new group. They must take part in the split in the same way as its members.
  backend.def(
      "perform_nocolor_split",
      [](TorchNcclBackend& self, [[maybe_unused]] at::Device device) {
#if TORCH_VERSION_MINOR >= 16
        self.split(c10::make_intrusive<c10d::HashStore>(), {}, self.getBackendOptions());
#else
        // The members split the communicator only if it exists, and this call would crash without
        // one.
        if (self.is_connected()) self.performNocolorSplit(device);
#endif
      },
      py::call_guard<WithoutGil>());

  backend.def("_add_ephemeral_timeout", [](TorchNcclBackend& self, Duration extension) {
    detail::group_behind(self.front())->timeout_extensions.add(extension);
  });
  backend.def("_set_enable_nan_check", [](TorchNcclBackend& self, bool on) {
    detail::group_behind(self.front())->checks_device_for_nan = on;
  });
  // These are refused, because inside an NCCL group no kernel would be launched between the two
  // events that track a call.
  for (const char* name :
       {"_group_start", "_group_end", "_start_time_estimate", "_end_time_estimate"}) {
    backend.def(name, [name](TorchNcclBackend& /*self*/) {
      throw ArgumentError(std::string("rankmesh's groups do not support ") + name +
                          "; to launch calls together, use torch's _coalescing_manager");
    });
  }
}

}  // namespace

void bind_nccl(py::module_& module) {
  BoundBackend backend(module, "ProcessGroupNCCL");
  bind_own_methods(backend);
  module.def("add_to_flight_record", [](const py::bytes& dump, const ProcessGroupCollection& job) {
    std::string merged = dump;
    {
      const WithoutGil released;
      std::ignore = job.trace();  // This closes the records of the calls that have finished.
      merged = detail::add_to_flight_record(merged, job.session().job->recorder->calls_on_device());
    }
    return py::bytes(merged);
  });
}

}  // namespace rankmesh::python

#endif  // USE_C10D_NCCL
