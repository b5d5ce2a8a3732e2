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

/// What c10d can ask about a call.
struct WorkDetails {
  TensorList outputs;
  std::optional<int> source;  ///< of a receive; kAnyPeer if it is the call's result
  bool stacks = false;        ///< its future holds the outputs as one tensor
  std::uint64_t sequence = 0;
  c10d::OpType type{};
};

/// A started call behind c10d's interface.
c10::intrusive_ptr<c10d::Work> torch_work(std::shared_ptr<Completion> completion,
                                          WorkDetails&& details);

}  // namespace rankmesh::detail
