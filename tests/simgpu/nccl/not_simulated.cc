// The rest of what libtorch imports. The real library would crash on these communicators.

#include "rankmesh/tests/simgpu/cuda/report.h"

#define SIMGPU_REFUSE(function)                   \
  extern "C" void function() {                    \
    simgpu::fatal(#function " is not simulated"); \
  }

SIMGPU_REFUSE(ncclCommInitAll)
SIMGPU_REFUSE(ncclCommMemStats)
SIMGPU_REFUSE(ncclCommResume)
SIMGPU_REFUSE(ncclCommShrink)
SIMGPU_REFUSE(ncclCommSuspend)
SIMGPU_REFUSE(ncclDevCommCreate)
SIMGPU_REFUSE(ncclDevCommDestroy)
SIMGPU_REFUSE(ncclGather)
SIMGPU_REFUSE(ncclGroupSimulateEnd)
SIMGPU_REFUSE(ncclScatter)
