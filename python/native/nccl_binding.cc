// Without a class of its own here, Python would see the backend as a plain c10d Backend.

#include "rankmesh/python/native/module.h"

#ifdef USE_C10D_NCCL
#include "rankmesh/comm/backends/nccl/process_group.h"
#include "rankmesh/python/native/gil.h"
#endif

namespace rankmesh::python {

void bind_nccl([[maybe_unused]] py::module_& module) {
#ifdef USE_C10D_NCCL
  using detail::NcclBackend;
  const py::call_guard<WithoutGil> released;
  const py::object base =
      py::module_::import("torch._C._distributed_c10d").attr("ProcessGroupNCCL");
  py::class_<NcclBackend, c10d::ProcessGroupNCCL, c10::intrusive_ptr<NcclBackend>> backend(
      module, "ProcessGroupNCCL");

  // These need a communicator, which a barrier on a group of one does not make.
  for (const char* name : {"_comm_ptr", "register_mem_pool"}) {
    backend.def(name,
                [inherited = py::object(base.attr(name)).release()](
                    const py::object& self, const py::args& arguments, const py::kwargs& named) {
                  self.cast<NcclBackend&>().connect_if_alone();
                  return inherited(self, *arguments, **named);
                });
  }
  // `new_group` calls it on the ranks that it leaves out. Its members split the communicator only
  // if there is one, and the base class would crash if there is not.
  backend.def(
      "perform_nocolor_split",
      [](NcclBackend& self, at::Device device) {
        if (self.isInitialized()) self.performNocolorSplit(device);
      },
      released);
#endif
}

}  // namespace rankmesh::python
