#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rankmesh::detail {

/// What can be asked of a group, in the order of kOperationNames.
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

constexpr std::string_view name_of(Operation operation) {
  return kOperationNames.at(static_cast<std::size_t>(operation));
}

/// Whether it acts on a communicator itself. It waits like the next call, but takes no number.
constexpr bool is_upkeep(Operation operation) {
  using enum Operation;
  return operation == kConnect || operation == kSuspend || operation == kResume ||
         operation == kCompareCalls;
}

/// Whether no member can finish it before every member has entered it.
constexpr bool ends_together(Operation operation) {
  using enum Operation;
  return operation == kAllReduce || operation == kAllReduceFused || operation == kReduceScatter ||
         operation == kBarrier || operation == kAllGather || operation == kAllGatherV ||
         operation == kAllToAll || operation == kAllGatherObject;
}

}  // namespace rankmesh::detail
