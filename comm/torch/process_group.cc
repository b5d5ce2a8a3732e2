#include "rankmesh/comm/torch/process_group.h"

#include <mutex>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/torch/backend.h"
#include "rankmesh/comm/torch/direct_process_group.h"
#include "rankmesh/comm/torch/gloo_compat.h"

namespace rankmesh::detail {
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
    if (device == at::kCPU) backends_by_type()[GLOO] = stub_gloo();
    setDefaultBackend(has_nccl ? NCCL : CUSTOM);
    setGroupName(group->torch_name());
    setGroupDesc(group->name);
  }

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override {
    return backends_by_type().contains(GLOO) ? "gloo" : ProcessGroup::getBackendName();
  }
  std::uint64_t getSequenceNumberForGroup() override {
    return getDefaultBackend()->getSequenceNumberForGroup();
  }
  /// This does nothing, because every member counts from zero. It is not marked `override`, because
  /// later releases of libtorch have no such method.
  // NOLINTNEXTLINE(modernize-use-override, readability-identifier-naming)
  void setSequenceNumberForGroup() {}

  /// Registers the ProcessGroupNCCL of the group's current communicator in place of the previous
  /// one, and returns false if there is none. Code that still holds the previous one can go on
  /// making calls, because that forwards them to `front_` too.
  bool take_nccl_of(GroupImpl& group) {
    const auto last = backends_by_type().find(NCCL);
    c10d::Backend* nccl = group.device_backend(
        *front_, last != backends_by_type().end() ? last->second.get() : nullptr);
    if (nccl == nullptr) return false;
    if (backends_by_type().erase(NCCL) > 0) nccl->setGroupUid(getGroupName());
    setBackend(group.device.type(), NCCL, c10::intrusive_ptr<c10d::Backend>::reclaim_copy(nccl));
    return true;
  }

 private:
  c10::intrusive_ptr<c10d::Backend> front_;
};

using TorchGroupPtr = c10::intrusive_ptr<TorchGroup>;

}  // namespace

c10::intrusive_ptr<c10d::ProcessGroup> torch_group(GroupImpl& group) {
  const std::scoped_lock lock(group.torch_mutex);
  if (!group.torch_group) {
    c10::intrusive_ptr<c10d::Store> store = group.store();
    if (!store) store = c10::make_intrusive<c10d::HashStore>();
    const auto made = c10::make_intrusive<TorchGroup>(store, group.shared_from_this());
    group.torch_group = std::make_shared<TorchGroupPtr>(made);
    group.on_new_device_backend = [made, &group] { made->take_nccl_of(group); };
  }
  return *std::static_pointer_cast<TorchGroupPtr>(group.torch_group);
}

void renew_torch_store(GroupImpl& group) {
  const std::scoped_lock lock(group.torch_mutex);
  if (group.torch_group)
    (*std::static_pointer_cast<TorchGroupPtr>(group.torch_group))->set_store(group.store());
}

}  // namespace rankmesh::detail
