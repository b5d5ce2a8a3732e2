#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace rankmesh::detail {

/// Owns a communicator through c10d::ProcessGroupNCCL, which torch has up to 2.15. It uses none of
/// that class's protected members.
class TorchNccl : public c10d::ProcessGroupNCCL {
 public:
  using Base = c10d::ProcessGroupNCCL;

  /// Connects nothing. The base class starts its watchdog and heartbeat threads, which would end
  /// the process even after an error that was handled. Shutting it down stops them, and does not
  /// keep it from connecting later.
  TorchNccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
            const c10::intrusive_ptr<Options>& options)
      : Base(store, rank, size, options) {
    Base::shutdown();
  }

  /// Blocks until every member has called it.
  void connect(at::Device device) { Base::eagerConnectSingleDevice(device); }

  /// Takes the options that only this class has. There are none.
  static void take_own_options(Options& /*own*/, const Options& /*given*/) {}
};

}  // namespace rankmesh::detail
