#pragma once

#include <memory>

#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/types/pending.h"

namespace c10d {
class Work;
enum class OpType : std::uint8_t;
}  // namespace c10d

namespace rankmesh::detail {

/// The details of a call that c10d::Work has to report.
struct WorkDetails {
  TensorList outputs;
  /// The peer of a receive. If it is kAnyPeer, the call's result names the peer.
  std::optional<int> source;
  bool stacks = false;  ///< Whether the future holds the outputs stacked into one tensor.
  std::uint64_t sequence = 0;
  c10d::OpType type{};
};

/// Wraps a call that has been started as a c10d::Work.
c10::intrusive_ptr<c10d::Work> torch_work(std::shared_ptr<Completion> completion,
                                          WorkDetails&& details);

}  // namespace rankmesh::detail
