#include "rankmesh/comm/torch/host_staging.h"

#include <mutex>
#include <utility>
#include <vector>

#include <ATen/ops/empty_like.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>

#include "rankmesh/comm/backends/common/c10d_collectives.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {
namespace {

/// A call on host copies. It copies the outputs back once, for whoever first sees it finished.
class StagedWork final : public c10d::Work {
 public:
  StagedWork(c10::intrusive_ptr<Work> inner, Tensors on_host, Tensors on_device)
      : Work(/*rank=*/-1, inner->retrieveOpType()),
        inner_(std::move(inner)),
        outputs_(std::make_shared<Outputs>(std::move(on_host), std::move(on_device))) {}

  bool isCompleted() override {
    if (!inner_->isCompleted()) return false;
    if (inner_->isSuccess()) outputs_->deliver();
    return true;
  }
  bool isSuccess() const override { return inner_->isSuccess(); }
  std::exception_ptr exception() const override { return inner_->exception(); }
  int sourceRank() const override { return inner_->sourceRank(); }
  Tensors result() override { return outputs_->on_device; }
  void synchronize() override { wait(kNoTimeout); }
  bool wait(Duration timeout) override {
    inner_->wait(timeout);
    outputs_->deliver();
    return true;
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    std::vector<at::Device> devices;
    if (!outputs_->on_device.empty()) devices.push_back(outputs_->on_device[0].device());
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    inner_->getFuture()->addCallback([future, outputs = outputs_](c10::ivalue::Future& done) {
      try {
        std::ignore = done.value();  // It throws if the call has failed.
        outputs->deliver();
      } catch (const std::exception&) {
        return future->setError(std::current_exception());
      }
      future->markCompleted(outputs->on_device);
    });
    return future;
  }

 private:
  struct Outputs {
    Outputs(Tensors on_host, Tensors on_device)
        : on_host(std::move(on_host)), on_device(std::move(on_device)) {}

    /// The caller's stream was idle when the call began, so any stream may write the outputs.
    void deliver() {
      std::call_once(delivered, [&] {
        for (std::size_t i = 0; i < on_device.size(); ++i) {
          const at::Tensor& output = on_device[i];
          const c10::InferenceMode mode(output.is_inference());
          const c10::AutoGradMode without_gradients(false);
          const c10::StreamGuard guard(torch_private::DeviceApi(output.device().type())
                                           .getStreamFromGlobalPool(output.device()));
          // Like every backend, this leaves autograd's count of the tensor's versions alone.
          (output.is_sparse() ? output : output.variable_data()).copy_(on_host[i]);
        }
      });
    }

    const Tensors on_host;
    const Tensors on_device;
    std::once_flag delivered;
  };

  c10::intrusive_ptr<Work> inner_;
  std::shared_ptr<Outputs> outputs_;
};

/// Replaces a call's tensors with host copies for as long as it lives.
class HostCopies {
 public:
  explicit HostCopies(auto& outputs, auto&... inputs) {
    find(outputs);
    output_count_ = places_.size();
    (find(inputs), ...);
    for (const at::Tensor* tensor : places_) others_.push_back(copy_of(tensor->detach()));
    swap();
  }
  HostCopies(const HostCopies&) = delete;
  HostCopies& operator=(const HostCopies&) = delete;
  ~HostCopies() { swap(); }

  /// Wraps the work of the call that was made with the copies. A send only reads its "outputs".
  c10::intrusive_ptr<c10d::Work> work_for(c10::intrusive_ptr<c10d::Work> inner) const {
    Tensors on_host;
    Tensors on_device;
    for (std::size_t i = 0; i < output_count_ && inner->retrieveOpType() != c10d::OpType::SEND;
         ++i) {
      on_host.push_back(*places_[i]);
      on_device.push_back(others_[i]);
    }
    return c10::make_intrusive<StagedWork>(std::move(inner), on_host, on_device);
  }

 private:
  static at::Tensor copy_of(const at::Tensor& tensor) {
    if (tensor.is_sparse()) return tensor.cpu();
    return at::empty_like(tensor, at::device(at::kCPU).pinned_memory(true)).copy_(tensor);
  }
  void find(at::Tensor& tensor) { places_.push_back(&tensor); }
  template <typename Item>
  void find(std::vector<Item>& items) {
    for (Item& item : items) find(item);
  }
  void swap() {
    for (std::size_t i = 0; i < places_.size(); ++i) std::swap(*places_[i], others_[i]);
  }

  std::vector<at::Tensor*> places_;  // The outputs come first.
  Tensors others_;                   // The tensors that are not in those places now.
  std::size_t output_count_ = 0;
};

/// The CUDA backend of a CPU group. c10d also makes every call that is not a collective on `host_`.
class HostStagingBackend final : public c10d::Backend {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  explicit HostStagingBackend(c10::intrusive_ptr<Backend> host)
      : Backend(host->getRank(), host->getSize()), host_(std::move(host)) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "gloo"; }
  void setTimeout(Duration /*timeout*/) override {}
  void enableCollectivesTiming() override {}
  c10::intrusive_ptr<Options> getBackendOptions() override { return host_->getBackendOptions(); }
  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    auto made = host_->split(store, ranks, options);
    return made ? c10::make_intrusive<HostStagingBackend>(std::move(made)) : nullptr;
  }
  WorkPtr barrier(const c10d::BarrierOptions& options) override { return host_->barrier(options); }

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKMESH_STAGED(method, parameters, tensors, ...) \
  WorkPtr method parameters override {                    \
    const HostCopies copies tensors;                      \
    return copies.work_for(host_->method(__VA_ARGS__));   \
  }
  RANKMESH_COLLECTIVES(RANKMESH_STAGED)
  RANKMESH_COLLECTIVES_BY_OLD_NAMES(RANKMESH_STAGED)
  RANKMESH_STAGED(recvAnysource, (Tensors & all, int tag), (all), all, tag)
#undef RANKMESH_STAGED
  // NOLINTEND(bugprone-macro-parentheses)

 private:
  c10::intrusive_ptr<Backend> host_;
};

}  // namespace

void accept_cuda_tensors(const c10::intrusive_ptr<c10d::ProcessGroup>& group) {
  // A process group holds one backend of each type, and no other backend has this type.
  group->setBackend(at::kCUDA, c10d::ProcessGroup::UNDEFINED,
                    c10::make_intrusive<HostStagingBackend>(group->getBackend(at::kCPU)));
}

}  // namespace rankmesh::detail
