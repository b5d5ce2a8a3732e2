#include "rankmesh/comm/backends/ipc/cuda_memory.h"

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include "rankmesh/comm/backends/ipc/device_memory.h"
#include "rankmesh/comm/backends/ipc/exports.h"
#include "rankmesh/comm/backends/nccl/work.h"
#include "rankmesh/control/fork.h"

namespace rankmesh::detail::ipc {

namespace {

class CudaMemory final : public GpuMemory {
 public:
  explicit CudaMemory(at::Device device) : device_(device), uuid_(uuid_of(device)) {}

  std::string gpu_id() const override { return uuid_; }

  std::shared_ptr<ExportedMemory> export_storages(const Tensors& tensors) const override {
    const c10::cuda::CUDAGuard on_device(device_);
    return ipc::export_storages(tensors);
  }

  std::shared_ptr<ExportedMemory> export_buffer(std::int64_t bytes) const override {
    const c10::cuda::CUDAGuard on_device(device_);
    return ipc::export_buffer(bytes);
  }

  std::shared_ptr<MappedMemory> map(const std::string& address) const override {
    const c10::cuda::CUDAGuard on_device(device_);
    return map_export(address);
  }

  // This does not use torch's class for graphs, which would involve the allocator and the random
  // number generator.
  std::function<void()> fuse(c10::function_ref<void()> enqueue) const override {
    const c10::cuda::CUDAGuard on_device(device_);
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    const auto clean_up = c10::make_scope_exit([&] {
      if (graph != nullptr) cudaGraphDestroy(graph);
      cudaStreamDestroy(stream);
    });
    {
      const c10::cuda::CUDAStreamGuard captured(
          c10::cuda::getStreamFromExternal(stream, device_.index()));
      check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
      auto end_if_thrown = c10::make_scope_exit([&] { cudaStreamEndCapture(stream, &graph); });
      enqueue();
      end_if_thrown.release();
      check_cuda(cudaStreamEndCapture(stream, &graph));
    }
    cudaGraphExec_t made = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&made, graph, 0));
    const std::shared_ptr<CUgraphExec_st> executable(made, cudaGraphExecDestroy);
    keep_alive_in_children(executable);
    return [executable] {
      check_cuda(cudaGraphLaunch(executable.get(), c10::cuda::getCurrentCUDAStream()));
    };
  }

 private:
  const at::Device device_;
  const std::string uuid_;
};

}  // namespace

std::shared_ptr<const GpuMemory> cuda_memory(at::Device device) {
  return std::make_shared<CudaMemory>(device);
}

}  // namespace rankmesh::detail::ipc
