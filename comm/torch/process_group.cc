// A Group as a c10d::ProcessGroup.

#include <mutex>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/group.h"
#include "rankmesh/comm/torch/backend.h"

namespace rankmesh {
namespace detail {
namespace {

using ProcessGroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

ProcessGroupPtr make_process_group(const std::shared_ptr<GroupImpl>& group) {
  using Type = c10d::ProcessGroup::BackendType;
  c10::intrusive_ptr<c10d::Store> store = group->store();
  if (!store) store = c10::make_intrusive<c10d::HashStore>();
  auto process_group = c10::make_intrusive<c10d::ProcessGroup>(store, group->rank, group->size());

  const at::DeviceType device = group->device.type();
  c10::intrusive_ptr<c10d::Backend> backend = torch_backend(group, device);
  c10d::Backend* nccl = group->device_backend(*backend);
  if (nccl != nullptr) {
    process_group->setBackend(at::kCPU, Type::CUSTOM, torch_backend(group, at::kCPU));
    process_group->setBackend(device, Type::NCCL,
                              c10::intrusive_ptr<c10d::Backend>::reclaim_copy(nccl));
  } else {
    for (const at::DeviceType each : {at::kCPU, device})
      process_group->setBackend(each, Type::CUSTOM, backend);
  }
  process_group->setDefaultBackend(nccl != nullptr ? Type::NCCL : Type::CUSTOM);
  process_group->setGroupName(group->torch_name());
  process_group->setGroupDesc(group->name);
  return process_group;
}

}  // namespace
}  // namespace detail

c10::intrusive_ptr<c10d::ProcessGroup> Group::torch() const {
  std::call_once(impl_->torch_once, [&] {
    impl_->torch_group =
        std::make_shared<detail::ProcessGroupPtr>(detail::make_process_group(impl_));
  });
  return *std::static_pointer_cast<detail::ProcessGroupPtr>(impl_->torch_group);
}

c10::intrusive_ptr<c10d::Backend> Group::backend() const {
  const auto communicator = impl_->connect(std::nullopt);
  if (!communicator) return {};
  c10d::Backend* bare = communicator->backend();
  return bare != nullptr ? c10::intrusive_ptr<c10d::Backend>::reclaim_copy(bare)
                         : torch()->getBackend(device().type());
}

}  // namespace rankmesh
