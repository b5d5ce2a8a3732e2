// The driver, which programs open by name: contexts, and memory that processes share.

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>

#include "rankmesh/tests/simgpu/cuda/device.h"
#include "rankmesh/tests/simgpu/cuda/regions.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

/// What a CUmemGenericAllocationHandle points at.
struct Allocation {
  int file;
  int device = 0;
  std::int64_t charged = 0;  ///< nothing, for one that another process made
};

// NOLINTBEGIN(performance-no-int-to-ptr): the driver's handles and addresses are integers
Allocation& allocation_of(CUmemGenericAllocationHandle handle) {
  return *reinterpret_cast<Allocation*>(handle);
}

void* address_of(CUdeviceptr pointer) {
  return reinterpret_cast<void*>(pointer);
}
// NOLINTEND(performance-no-int-to-ptr)

CUresult succeeded_if(bool success) {
  return success ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void* reserve(void* address, std::size_t size) {
  return mmap(address, size, PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != nullptr ? MAP_FIXED : 0),
              -1, 0);
}

}  // namespace

extern "C" {

/// NVIDIA's own runtime starts here, so something has called a part of it that has no stand-in.
CUresult cuGetProcAddress(const char* /*symbol*/, void** /*function*/, int /*version*/,
                          cuuint64_t /*flags*/, CUdriverProcAddressQueryResult* /*status*/) {
  fatal("this function of CUDA or its libraries is not simulated");
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, symbol);
  if (status != nullptr)
    *status =
        *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "the simulated driver refused the call";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

/// libtorch hands out NCCL's allocator only for a device that has multicast.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  *value = static_cast<int>(attribute == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED);
  return CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle* /*handle*/,
                           const CUmulticastObjectProp* /*properties*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = static_cast<int>(has_context(device));
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* /*of*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *granularity = 2 << 20;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  if (properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_FABRIC)
    return CUDA_ERROR_NOT_SUPPORTED;
  const int device = properties->location.id;
  const auto bytes = static_cast<std::int64_t>(size);
  if (!charge(device, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  const int file = memfd_create("simgpu", MFD_CLOEXEC);
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new Allocation{file, device, bytes});
  return succeeded_if(ftruncate(file, bytes) == 0);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const std::unique_ptr<Allocation> allocation(&allocation_of(handle));
  if (allocation->charged > 0) charge(allocation->device, -allocation->charged);
  return succeeded_if(close(allocation->file) == 0);
}

CUresult cuMemExportToShareableHandle(void* file, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type,
                                      unsigned long long /*flags*/) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  *static_cast<int*>(file) = dup(allocation_of(handle).file);
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* file,
                                        CUmemAllocationHandleType type) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(
      new Allocation{dup(static_cast<int>(reinterpret_cast<std::intptr_t>(file)))});
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* pointer, size_t size, size_t /*alignment*/,
                             CUdeviceptr /*wish*/, unsigned long long /*flags*/) {
  void* start = reserve(nullptr, size);
  *pointer = reinterpret_cast<CUdeviceptr>(start);
  return succeeded_if(start != MAP_FAILED);
}

CUresult cuMemAddressFree(CUdeviceptr pointer, size_t size) {
  return succeeded_if(munmap(address_of(pointer), size) == 0);
}

CUresult cuMemMap(CUdeviceptr pointer, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  return succeeded_if(mmap(address_of(pointer), size, PROT_NONE, MAP_SHARED | MAP_FIXED,
                           allocation_of(handle).file, static_cast<off_t>(offset)) != MAP_FAILED);
}

CUresult cuMemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc* access,
                        size_t /*count*/) {
  regions().add(address_of(pointer), {size, cudaMemoryTypeDevice, access->location.id});
  return succeeded_if(mprotect(address_of(pointer), size, PROT_READ | PROT_WRITE) == 0);
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t size) {
  regions().remove(address_of(pointer));
  return succeeded_if(reserve(address_of(pointer), size) != MAP_FAILED);
}

}  // extern "C"
}  // namespace simgpu
