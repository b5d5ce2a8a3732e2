#pragma once

#include <torch/csrc/distributed/c10d/NCCLCommRegistrationHook.hpp>
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

namespace rankmesh::detail {

/// Owns a communicator through c10d::nccl2::ProcessGroupNCCL, the only NCCL class from torch 2.16
/// on. It uses one of that class's protected members, stopWatchdog().
class TorchNccl : public c10d::nccl2::ProcessGroupNCCL {
 public:
  using Base = c10d::nccl2::ProcessGroupNCCL;

  /// The constructor does not connect.
  using Base::Base;

  /// Blocks until every member has called it. Connecting starts the base class's watchdog. That is
  /// stopped again, because it would end the process even after an error that the program has
  /// handled.
  void connect(at::Device device) {
    Base::setBoundDeviceId(device);
    stopWatchdog();
  }

  /// The base class's version is inline, and calls a function that libtorch does not export.
  bool collectivesTimingEnabled() const override { return false; }

  /// Only stores the device. The base class's version would also connect.
  void setBoundDeviceId(std::optional<at::Device> device) override {
    Backend::setBoundDeviceId(device);  // NOLINT(bugprone-parent-virtual-call)
  }

  /// Symmetric memory looks a communicator up by this name, so publish it again if the name changes
  /// after connecting.
  void setGroupUid(const std::string& uid) override {
    auto* communicator = reinterpret_cast<void*>(getCommPtr());  // NOLINT(*-no-int-to-ptr)
    if (communicator != nullptr && uid != getGroupUid()) {
      c10d::retireNCCLComm(getGroupUid(), communicator, getDevice());
      c10d::publishNCCLComm(uid, communicator, getDevice());
    }
    Base::setGroupUid(uid);
  }

  /// Copies the options that only this class of torch has.
  static void take_own_options(Options& own, const Options& given) {
    own.encryption_psk = given.encryption_psk;
  }
};

}  // namespace rankmesh::detail
