#pragma once

#include <torch/csrc/distributed/c10d/NCCLCommRegistrationHook.hpp>
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

namespace rankmesh::detail {

/// Owns a communicator through c10d::nccl2::ProcessGroupNCCL, the only NCCL class from torch 2.16
/// on. It uses one of that class's protected members, stopWatchdog().
class TorchNccl : public c10d::nccl2::ProcessGroupNCCL {
 public:
  using Base = c10d::nccl2::ProcessGroupNCCL;

  /// Connects nothing.
  using Base::Base;

  /// Blocks until every member has called it. Connecting starts the base class's watchdog, which
  /// would end the process even after an error that was handled.
  void connect(at::Device device) {
    Base::setBoundDeviceId(device);
    stopWatchdog();
  }

  /// The base class's is inline, and calls a function that libtorch does not export.
  bool collectivesTimingEnabled() const override { return false; }

  /// The base class would connect here.
  void setBoundDeviceId(std::optional<at::Device> device) override {
    Backend::setBoundDeviceId(device);  // NOLINT(bugprone-parent-virtual-call)
  }

  /// Symmetric memory finds a communicator by this name, which may change after it has connected.
  void setGroupUid(const std::string& uid) override {
    auto* communicator = reinterpret_cast<void*>(getCommPtr());  // NOLINT(*-no-int-to-ptr)
    if (communicator != nullptr && uid != getGroupUid()) {
      c10d::retireNCCLComm(getGroupUid(), communicator, getDevice());
      c10d::publishNCCLComm(uid, communicator, getDevice());
    }
    Base::setGroupUid(uid);
  }

  /// Takes the options that only this class has.
  static void take_own_options(Options& own, const Options& given) {
    own.encryption_psk = given.encryption_psk;
  }
};

}  // namespace rankmesh::detail
