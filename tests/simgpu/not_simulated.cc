// The rest of what libtorch needs of the driver and of NCCL. The real NCCL would crash on these
// communicators.

#include "rankmesh/tests/simgpu/cuda/report.h"

#define SIMGPU_REFUSE(function)                   \
  extern "C" void function() {                    \
    simgpu::fatal(#function " is not simulated"); \
  }

SIMGPU_REFUSE(cuMemGetAddressRange)
SIMGPU_REFUSE(cuMemGetAllocationPropertiesFromHandle)
SIMGPU_REFUSE(cuMemRetainAllocationHandle)
SIMGPU_REFUSE(cuMemsetD32Async)
SIMGPU_REFUSE(cuStreamWriteValue32)
SIMGPU_REFUSE(ncclAllGatherConfig)
SIMGPU_REFUSE(ncclAllReduceConfig)
SIMGPU_REFUSE(ncclAlltoAllConfig)
SIMGPU_REFUSE(ncclBroadcastConfig)
SIMGPU_REFUSE(ncclCommGetUniqueId)
SIMGPU_REFUSE(ncclCommGrow)
SIMGPU_REFUSE(ncclCommInitAll)
SIMGPU_REFUSE(ncclCommRevoke)
SIMGPU_REFUSE(ncclCommShrink)
SIMGPU_REFUSE(ncclDevCommCreate)
SIMGPU_REFUSE(ncclDevCommDestroy)
SIMGPU_REFUSE(ncclGather)
SIMGPU_REFUSE(ncclGatherConfig)
SIMGPU_REFUSE(ncclGetLsaMultimemDevicePointer)
SIMGPU_REFUSE(ncclGetMultimemDeviceLeInfo)
SIMGPU_REFUSE(ncclGetPeerDeviceLeInfo)
SIMGPU_REFUSE(ncclGetPeerDevicePointer)
SIMGPU_REFUSE(ncclGroupSimulateEnd)
SIMGPU_REFUSE(ncclPutSignal)
SIMGPU_REFUSE(ncclReduceConfig)
SIMGPU_REFUSE(ncclReduceScatterConfig)
SIMGPU_REFUSE(ncclScatter)
SIMGPU_REFUSE(ncclSetEncryption)
SIMGPU_REFUSE(ncclSignal)
SIMGPU_REFUSE(ncclWaitSignal)
SIMGPU_REFUSE(ncclWinGetUserPtr)
