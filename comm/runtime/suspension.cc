#include "rankmesh/comm/runtime/suspension.h"

namespace rankmesh::detail {

Suspension::Suspension(const std::vector<std::shared_ptr<GroupImpl>>& groups, bool offload)
    : offload_(offload) {
  for (const auto& group : groups)
    group->for_each_in_family(std::bind_front(&Suspension::add, this));
}

// Each rank takes its links in ascending order of the peer, so no two ranks can wait for each
// other.
void Suspension::add(GroupImpl& group) {
  if (group.is_released()) return;
  const std::shared_ptr<Channels> channels = group.channels();
  for (const Deadline waited = Deadline::never(); !channels->work().idle() && !channels->failed();)
    waited.pause();
  channels->work().free_spent();
  const auto object = [&](const std::string& predicate) {
    objection_ = group.name + " on " + group.describe(group.rank) + " " + predicate;
  };
  if (channels->failed()) return object("has failed; regroup first");
  for (const auto& [peer, communicator] : channels->device_communicators()) {
    const auto [can_offload, in_graph, is_disposable] = communicator->footprint();
    const bool offloads = offload_ && !is_disposable;
    if (offloads && !can_offload)
      object("cannot be offloaded; that needs NCCL 2.29.7 or newer, without NCCL_CUMEM_ENABLE=0");
    if (in_graph)
      object(
          "is used by a CUDA graph, which would then refer to freed memory; delete the graph "
          "first");
    held_.push_back({group.shared_from_this(), peer, offloads});
  }
}

void Suspension::free() {
  for (const auto& [group, peer, offloads] : held_) {
    if (offloads) {
      group->run_on_device(Operation::kSuspend, peer, &DeviceCommunicator::suspend);
    } else {
      group->channels()->drop_device_communicator(peer);
      if (!peer) group->renew_device_backend();
    }
  }
}

void Suspension::restore() {
  for (const auto& [group, peer, offloads] : held_) {
    if (!group->is_released())
      group->run_on_device(Operation::kResume, peer,
                           offloads ? &DeviceCommunicator::resume : &Communicator::connect);
  }
}

}  // namespace rankmesh::detail
