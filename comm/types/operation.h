#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rankmesh::detail {

/// Everything that can be asked of a group. The order must match kOperationNames.
// clang-format off
enum class Operation : std::uint8_t {
  kAllReduce, kAllReduceFused, kReduce, kReduceScatter, kBroadcast, kBarrier,
  kAllGather, kAllGatherV, kGather, kScatter, kAllToAll,
  kSend, kRecv, kExchange, kRingShift,
  kSendDict, kRecvDict, kBroadcastDict,
  kAllGatherObject, kBroadcastObject, kGatherObject, kScatterObject, kSendObject, kRecvObject,
  kPlanReshard, kReshard, kCheckReplicas,
  kCall, kServe, kRemote,
  kConnect, kSuspend, kResume, kSetTimeout, kHierarchy, kScatterToRegion, kSplitGroup,
  kCompareCalls, kCommitStep,
};

inline constexpr std::array kOperationNames = {
  "all_reduce", "all_reduce_fused", "reduce", "reduce_scatter", "broadcast", "barrier",
  "all_gather", "all_gather_v", "gather", "scatter", "all_to_all",
  "send", "recv", "exchange", "ring_shift",
  "send_dict", "recv_dict", "broadcast_dict",
  "all_gather_object", "broadcast_object", "gather_object", "scatter_object", "send_object", "recv_object",
  "plan_reshard", "reshard", "check_replicas",
  "call", "serve", "remote",
  "connect", "suspend", "resume", "set_timeout", "Hierarchy", "scatter_to_region", "split_group",
  "compare_calls", "commit_step",
};
// clang-format on
static_assert(kOperationNames.size() == static_cast<std::size_t>(Operation::kCommitStep) + 1);

/// Returns the name by which errors and traces refer to the operation.
constexpr std::string_view name_of(Operation operation) {
  return kOperationNames.at(static_cast<std::size_t>(operation));
}

/// Returns whether the operation maintains a communicator, rather than moving a program's data.
/// Such an operation waits as the group's next call would, but takes no sequence number.
constexpr bool is_upkeep(Operation operation) {
  using enum Operation;
  return operation == kConnect || operation == kSuspend || operation == kResume ||
         operation == kCompareCalls;
}

/// Returns whether no member can finish the operation until every member has started it.
constexpr bool ends_together(Operation operation) {
  using enum Operation;
  return operation == kAllReduce || operation == kAllReduceFused || operation == kReduceScatter ||
         operation == kBarrier || operation == kAllGather || operation == kAllGatherV ||
         operation == kAllToAll || operation == kAllGatherObject;
}

}  // namespace rankmesh::detail
