// The signatures of c10d's collectives, for the two classes that override them all in order to pass
// them on: TorchNcclBackend and DirectProcessGroup. c10d::Backend and c10d::ProcessGroup declare
// these methods alike.
//
// Each list calls `X(method, (parameters), (tensors), arguments...)` once for each method.
// `tensors` names the parameters that hold tensors, and `arguments` names all of them.

#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKMESH_IN_PLACE(X, method, Options) \
  X(method, (Tensors & all, const c10d::Options& options), (all), all, options)
#define RANKMESH_INTO(X, method, Output, Input, Options)                                     \
  X(method, (Output & output, Input & input, const c10d::Options& options), (output, input), \
    output, input, options)
#define RANKMESH_ALL_TO_ALL(X, method)                                                \
  X(method,                                                                           \
    (at::Tensor & output, at::Tensor & input, Shape & recv_sizes, Shape & send_sizes, \
     const c10d::AllToAllOptions& options),                                           \
    (output, input), output, input, recv_sizes, send_sizes, options)
// NOLINTEND(bugprone-macro-parentheses)

/// The methods that have the same name in every supported release of torch.
#define RANKMESH_COLLECTIVES(X)                                                         \
  RANKMESH_IN_PLACE(X, allreduce, AllreduceOptions)                                     \
  RANKMESH_IN_PLACE(X, allreduce_coalesced, AllreduceCoalescedOptions)                  \
  RANKMESH_IN_PLACE(X, broadcast, BroadcastOptions)                                     \
  RANKMESH_IN_PLACE(X, reduce, ReduceOptions)                                           \
  RANKMESH_INTO(X, allgather, std::vector<Tensors>, Tensors, AllgatherOptions)          \
  RANKMESH_INTO(X, reduce_scatter, Tensors, std::vector<Tensors>, ReduceScatterOptions) \
  RANKMESH_INTO(X, gather, std::vector<Tensors>, Tensors, GatherOptions)                \
  RANKMESH_INTO(X, scatter, Tensors, std::vector<Tensors>, ScatterOptions)              \
  RANKMESH_INTO(X, alltoall, Tensors, Tensors, AllToAllOptions)                         \
  X(send, (Tensors & all, int to, int tag), (all), all, to, tag)                        \
  X(recv, (Tensors & all, int from, int tag), (all), all, from, tag)

/// The methods that torch 2.14 renamed, by their old names and by their new ones.
#define RANKMESH_COLLECTIVES_BY_OLD_NAMES(X)                                                \
  RANKMESH_INTO(X, _allgather_base, at::Tensor, at::Tensor, AllgatherOptions)               \
  RANKMESH_INTO(X, allgather_into_tensor_coalesced, Tensors, Tensors, AllgatherOptions)     \
  RANKMESH_INTO(X, _reduce_scatter_base, at::Tensor, at::Tensor, ReduceScatterOptions)      \
  RANKMESH_INTO(X, reduce_scatter_tensor_coalesced, Tensors, Tensors, ReduceScatterOptions) \
  RANKMESH_ALL_TO_ALL(X, alltoall_base)
#define RANKMESH_COLLECTIVES_BY_NEW_NAMES(X)                                                \
  RANKMESH_INTO(X, all_gather_single, at::Tensor, at::Tensor, AllgatherOptions)             \
  RANKMESH_INTO(X, all_gather_single_coalesced, Tensors, Tensors, AllgatherOptions)         \
  RANKMESH_INTO(X, reduce_scatter_single, at::Tensor, at::Tensor, ReduceScatterOptions)     \
  RANKMESH_INTO(X, reduce_scatter_single_coalesced, Tensors, Tensors, ReduceScatterOptions) \
  RANKMESH_ALL_TO_ALL(X, all_to_all_single)
