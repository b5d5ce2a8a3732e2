#include "rankmesh/comm/backends/nccl/profiling.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

namespace rankmesh::detail {
namespace {

struct ProfilerNames {
  const char* collective;
  const char* range;
};

/// The names that torch gives these calls, in the order of Primitive::Kind.
constexpr std::array<ProfilerNames, 11> kProfilerNames = {{
    {"allreduce", "all_reduce"},
    {"reduce", "reduce"},
    {"broadcast", "broadcast"},
    {"_allgather_base", "_all_gather_base"},
    {"_reduce_scatter_base", "_reduce_scatter_base"},
    {"gather", "gather"},
    {"scatter", "scatter"},
    {"all_to_allv", "all_to_all"},
    {"barrier", "all_reduce_barrier"},
    {"send", "send"},
    {"recv", "recv"},
}};

std::int64_t elements_in(const Tensors& tensors) {
  std::int64_t count = 0;
  for (const at::Tensor& tensor : tensors) count += tensor.numel();
  return count;
}

std::vector<std::int64_t> in_elements(std::vector<std::int64_t> bytes, const at::Tensor& tensor) {
  for (std::int64_t& count : bytes) count /= tensor.element_size();
  return bytes;
}

/// Returns the first rank and the stride, or -1 for both if the ranks are not evenly spaced.
std::pair<int, int> start_and_stride(const Ranks& ranks) {
  const int start = ranks[0].value();
  const int stride = ranks.size() > 1 ? ranks[1].value() - start : 0;
  for (int member = 2; member < ranks.size(); ++member) {
    if (ranks[member].value() != start + (member * stride)) return {-1, -1};
  }
  return {start, stride};
}

}  // namespace

void issue_under_profiler(const GroupInfo& group, const DeviceLaunch& launch,
                          c10::function_ref<void()> issue) {
  Tensors inputs;
  Tensors outputs;
  for (const Primitive& each : launch.primitives) {
    if (each.input.defined()) inputs.push_back(each.input);
    if (each.output.defined()) outputs.push_back(each.output);
    std::ranges::copy(each.pieces,
                      std::back_inserter(each.kind == Primitive::Kind::kGather ? outputs : inputs));
    std::ranges::copy(each.arriving, std::back_inserter(outputs));
  }
  const Primitive& first = launch.primitives.front();
  const Tensors& typed = inputs.empty() ? outputs : inputs;
  const at::ScalarType dtype = typed.empty() ? at::kFloat : typed.front().scalar_type();
  const bool is_mixed = std::ranges::any_of(
      launch.primitives, [&](const Primitive& each) { return each.kind != first.kind; });
  const ProfilerNames names = is_mixed ? ProfilerNames{"coalesced", "coalesced"}
                                       : kProfilerNames.at(static_cast<std::size_t>(first.kind));
  const auto [start, stride] = start_and_stride(group.ranks);
  const std::vector<std::int64_t> sent = in_elements(first.send_counts, first.input);
  const std::vector<std::int64_t> received = in_elements(first.recv_counts, first.output);
  const bool has_peer = first.is_transfer() && !is_mixed;

  // NOLINTNEXTLINE(*): torch's macro
  RECORD_PARAM_COMMS_DATA(std::make_tuple(launch.sequence, first.is_transfer()),
                          std::make_tuple(group.torch_name(), group.name), inputs, outputs,
                          has_peer ? first.peer : group.rank, names.collective, elements_in(inputs),
                          elements_in(outputs), dtype, sent, received, start, stride, group.size());
  at::RecordFunction range(at::RecordScope::USER_SCOPE);
  const std::vector<c10::IValue> shown(typed.begin(), typed.end());
  if (range.isActive()) range.before(fmt::format("nccl:{}", names.range), &shown);
  issue();
}

}  // namespace rankmesh::detail
