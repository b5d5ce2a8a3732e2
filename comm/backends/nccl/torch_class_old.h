#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace rankmesh::detail {

/// Owns a communicator through c10d::ProcessGroupNCCL, which torch has up to 2.15. It uses none of
/// that class's protected members.
class TorchNccl : public c10d::ProcessGroupNCCL {
 public:
  using Base = c10d::ProcessGroupNCCL;

  /// Does not connect. The base class starts a watchdog and a heartbeat thread, which would end the
  /// process even after an error that the program has handled. shutdown() stops them, and the
  /// object can still connect afterwards.
  TorchNccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
            const c10::intrusive_ptr<Options>& options)
      : Base(store, rank, size, options) {
    Base::shutdown();
  }

  /// Blocks until every member has called it.
  void connect(at::Device device) { Base::eagerConnectSingleDevice(device); }

  /// Copies the options that only this class of torch has. There are none.
  static void take_own_options(Options& /*own*/, const Options& /*given*/) {}
};

}  // namespace rankmesh::detail
