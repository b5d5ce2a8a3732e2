#include "rankmesh/python/native/module.h"

#include "rankmesh/python/native/blocking.h"
#include "rankmesh/python/native/casters.h"

PYBIND11_MODULE(_native, module) {
  using namespace rankmesh::python;  // NOLINT(google-build-using-namespace)
  global_rank_type();
  prepare_for_interrupts();
  translate_errors();
  bind_plan(module);
  bind_advisor(module);
  bind_pending(module);
  bind_group(module);
  bind_composites(module);
  bind_reshard(module);
  bind_collection(module);
  bind_drop_in(module);
  bind_testing(module);
#ifdef USE_C10D_NCCL
  bind_nccl(module);
#endif
}
