#include "rankmesh/comm/core/record.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace rankmesh::detail {
namespace {

TensorTypes types_of(const TensorList& tensors, std::size_t most) {
  TensorTypes types;
  types.reserve(std::min(most, tensors.size()));
  for (const at::Tensor& tensor : std::span(tensors.data(), std::min(most, tensors.size())))
    types.emplace_back(tensor);
  return types;
}

std::vector<TraceEntry::Tensor> traced(const TensorTypes& types) {
  std::vector<TraceEntry::Tensor> list;
  for (const TensorType& type : types)
    list.push_back({type.dtype, {type.shape.begin(), type.shape.end()}});
  return list;
}

std::int64_t bytes_in(const TensorList& tensors) {
  std::int64_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += tensor.numel() * tensor.element_size();
  return bytes;
}

/// Converts to the wall clock. The offset is taken only once, so that setting the clock cannot
/// reorder a rank's calls.
std::chrono::system_clock::time_point by_the_calendar(Deadline::Clock::time_point time) {
  static const auto kOffset = std::chrono::system_clock::now().time_since_epoch() -
                              Deadline::Clock::now().time_since_epoch();
  return std::chrono::system_clock::time_point(time.time_since_epoch() + kOffset);
}

}  // namespace

Signature::Signature(const Call& call, std::size_t most)
    : operation(call.operation),
      uniform(types_of(call.uniform, most)),
      root(call.root),
      op(call.op),
      detail(call.detail),
      given(call.given) {}

std::vector<std::string> Signature::arguments() const {
  std::vector<std::string> parts;
  for (const auto& [dtype, on_device, shape] : uniform)
    parts.push_back(describe_tensor(dtype, shape, on_device));
  if (op) parts.emplace_back(op->name());
  if (root) parts.push_back(fmt::format("root {}", *root));
  if (!detail.empty()) parts.push_back(detail);
  return parts;
}

std::string Signature::to_string() const {
  return fmt::format("{}({})", name_of(operation), fmt::join(arguments(), ", "));
}

bool transfers_match(std::string_view one, std::string_view other) {
  constexpr std::size_t kVerb = name_of(Operation::kSend).size();
  return one.substr(kVerb) == other.substr(kVerb);
}

Record::Record(std::shared_ptr<const GroupInfo> group, const Call& call, Deadline deadline,
               bool timed)
    : group(std::move(group)),
      signature(call, kTracedTensors),
      route(call.route),
      deadline(deadline),
      on_device(call.on_device),
      timed(timed),
      bytes(call.bytes ? *call.bytes : bytes_in(call.sent.empty() ? call.written : call.sent)),
      inputs_(types_of(call.sent, kTracedTensors)),
      outputs_(types_of(call.written, kTracedTensors)) {}

std::string Record::name() const {
  return fmt::format("{} {} #{}", group->name, name_of(operation()), sequence);
}

Ranks Record::others() const {
  if (!route) return group->ranks;
  if (route->peer != kAnyPeer) return group->ranks.select(Ranks::range(route->peer, 1));
  std::vector<int> members = group->ranks.to_vector();
  members.erase(members.begin() + group->rank);
  return Ranks(std::move(members));
}

TraceEntry Record::as_entry() const {
  TraceEntry entry{.id = id,
                   .rank = group->ranks[group->rank],
                   .group = group->name,
                   .operation = std::string(name_of(operation())),
                   .sequence = sequence,
                   .signature = signature.to_string(),
                   .inputs = traced(inputs_),
                   .outputs = traced(outputs_),
                   .state = state_,
                   .members = group->ranks,
                   .tag = route ? std::max(route->tag, 0) : 0,
                   .start = by_the_calendar(started())};
  if (route && route->peer != kAnyPeer) entry.peer = group->ranks[route->peer];
  if (entry.state == State::kStarted) return entry;
  entry.end = by_the_calendar(ended());
  if (timed) entry.duration = device_time_ > 0 ? device_time() : ended() - started();
  return entry;
}

void Record::close(bool failed) {
  if (is_open()) ended_ = Deadline::Clock::now();
  State started = State::kStarted;
  state_.compare_exchange_strong(started, failed ? State::kFailed : State::kCompleted);
}

}  // namespace rankmesh::detail
