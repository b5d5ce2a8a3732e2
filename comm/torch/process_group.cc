// A Group as a c10d::ProcessGroup.

#include <mutex>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/group.h"
#include "rankmesh/comm/torch/backend.h"
#include "rankmesh/comm/torch/direct_process_group.h"
#include "rankmesh/comm/torch/gloo_likeness.h"

namespace rankmesh {
namespace detail {
namespace {

class TorchGroup final : public DirectProcessGroup {
 public:
  TorchGroup(const c10::intrusive_ptr<c10d::Store>& store, const std::shared_ptr<GroupImpl>& group)
      : DirectProcessGroup(store, group->rank, group->size()) {
    const at::DeviceType device = group->device.type();
    front_ = torch_backend(group, device);
    const bool has_nccl = take_nccl_of(*group);
    setBackend(at::kCPU, CUSTOM, has_nccl ? torch_backend(group, at::kCPU) : front_);
    if (has_nccl) set_cuda_backend(front_);
    if (!has_nccl) setBackend(device, CUSTOM, front_);
    if (device == at::kCPU) backendTypeToBackend_[GLOO] = inert_gloo();
    setDefaultBackend(has_nccl ? NCCL : CUSTOM);
    setGroupName(group->torch_name());
    setGroupDesc(group->name);
  }

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override {
    return backendTypeToBackend_.contains(GLOO) ? "gloo" : ProcessGroup::getBackendName();
  }
  std::uint64_t getSequenceNumberForGroup() override {
    return getDefaultBackend()->getSequenceNumberForGroup();
  }
  /// Every member counts from zero. Later releases of libtorch have no such method to override.
  // NOLINTNEXTLINE(modernize-use-override, readability-identifier-naming)
  void setSequenceNumberForGroup() {}

  /// The ProcessGroupNCCL of the group's communicator, if there is one, replaces the last one's.
  /// Whoever still holds that one can go on making calls, since it passes them to the front.
  bool take_nccl_of(GroupImpl& group) {
    const auto last = backendTypeToBackend_.find(NCCL);
    c10d::Backend* nccl = group.device_backend(
        *front_, last != backendTypeToBackend_.end() ? last->second.get() : nullptr);
    if (nccl == nullptr) return false;
    if (backendTypeToBackend_.erase(NCCL) > 0) nccl->setGroupUid(getGroupName());
    setBackend(group.device.type(), NCCL, c10::intrusive_ptr<c10d::Backend>::reclaim_copy(nccl));
    return true;
  }

 private:
  c10::intrusive_ptr<c10d::Backend> front_;
};

}  // namespace
}  // namespace detail

c10::intrusive_ptr<c10d::ProcessGroup> Group::torch() const {
  using Pointer = c10::intrusive_ptr<detail::TorchGroup>;
  const std::scoped_lock lock(impl_->torch_mutex);
  if (!impl_->torch_group) {
    c10::intrusive_ptr<c10d::Store> store = impl_->store();
    if (!store) store = c10::make_intrusive<c10d::HashStore>();
    const auto made = c10::make_intrusive<detail::TorchGroup>(store, impl_);
    impl_->torch_group = std::make_shared<Pointer>(made);
    impl_->on_new_device_backend = [made, &group = *impl_] { made->take_nccl_of(group); };
  }
  return *std::static_pointer_cast<Pointer>(impl_->torch_group);
}

c10::intrusive_ptr<c10d::Backend> Group::backend() const {
  const auto communicator = impl_->connect(std::nullopt);
  if (!communicator) return {};
  c10d::Backend* bare = communicator->backend();
  return bare != nullptr ? c10::intrusive_ptr<c10d::Backend>::reclaim_copy(bare)
                         : torch()->getBackend(device().type());
}

}  // namespace rankmesh
