#include "rankmesh/comm/backends/nccl/flight_record.h"

#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/serialization/pickle.h>

namespace rankmesh::detail {
namespace {

using PickledDict = c10::Dict<c10::IValue, c10::IValue>;
using PickledList = c10::List<c10::IValue>;
using TracedTensors = std::vector<TraceEntry::Tensor>;

PickledDict pickled_dict(std::initializer_list<std::pair<const char*, c10::IValue>> items) {
  PickledDict dict(c10::AnyType::get(), c10::AnyType::get());
  for (const auto& [key, value] : items) dict.insert(key, value);
  return dict;
}

PickledList sizes_of(const TracedTensors& tensors) {
  PickledList all(c10::AnyType::get());
  for (const TraceEntry::Tensor& tensor : tensors) {
    PickledList sizes(c10::AnyType::get());
    for (const std::int64_t size : tensor.shape) sizes.push_back(size);
    all.push_back(sizes);
  }
  return all;
}

PickledList dtypes_of(const TracedTensors& tensors) {
  PickledList all(c10::AnyType::get());
  for (const TraceEntry::Tensor& tensor : tensors) all.push_back(c10::toString(tensor.dtype));
  return all;
}

/// Returns the call's name, chosen from those that torch's flight recorder analyser knows.
std::string torch_name_for(const Record& call) {
  using enum Operation;
  if (const std::optional<Route>& route = call.route) {
    const bool sends = route->direction == Transfer::Direction::kSend;
    return fmt::format(fmt::runtime(sends ? "send {}->{}" : "recv {}<-{}"), call.group->rank,
                       route->peer);
  }
  // clang-format off
  switch (call.operation()) {
    case kAllReduce: case kReduce: case kBroadcast: case kGather: case kScatter: case kAllToAll:
      return std::string(name_of(call.operation()));
    case kAllReduceFused: return "allreduce_coalesced";
    case kAllGather: return "_all_gather_base";
    case kAllGatherV: return "all_gather";
    case kReduceScatter: return "_reduce_scatter_base";
    case kBarrier: return "all_reduce_barrier";
    case kBroadcastDict: return "broadcast";
    default: return "all_to_all";
  }
  // clang-format on
}

/// Fills in the inputs or outputs that the entry lacks. Our record has only the tensors that the
/// caller passed, whereas torch lists both sides of every call.
void add_missing_side(const Record& call, TraceEntry& entry) {
  if (entry.inputs.empty()) entry.inputs = entry.outputs;
  if (call.operation() == Operation::kReduceScatter && entry.inputs.size() > 1) {
    // torch's analyser expects a list of inputs to appear as one tensor.
    entry.inputs.resize(1);
    entry.inputs[0].shape.insert(entry.inputs[0].shape.begin(), call.group->size());
  }
  if (!entry.outputs.empty() || entry.inputs.empty()) return;
  entry.outputs = entry.inputs;
  Shape& shape = entry.outputs[0].shape;
  const std::int64_t count = c10::multiply_integers(shape);
  if (call.operation() == Operation::kAllGather) shape = {count * call.group->size()};
  if (call.operation() == Operation::kReduceScatter) shape = {count / call.group->size()};
}

std::int64_t in_nanoseconds(std::chrono::system_clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

/// The counters that torch's dump keeps for each group.
struct GroupProgress {
  std::int64_t id;
  std::int64_t collectives = 0;
  std::int64_t transfers = 0;
  std::int64_t completed = -1;
};

PickledDict entry_for(const Record& call, const GroupProgress& group, std::int64_t number) {
  TraceEntry entry = call.as_entry();
  add_missing_side(call, entry);
  const bool completed = entry.state == TraceEntry::State::kCompleted;
  const c10::IValue end = completed ? in_nanoseconds(*entry.end) : c10::IValue();
  PickledDict dict = pickled_dict({
      {"record_id", number},
      {"pg_id", group.id},
      {"process_group", std::tuple(call.group->torch_name(), call.group->name)},
      {"collective_seq_id", group.collectives},
      {"p2p_seq_id", group.transfers},
      {"op_id", call.id},
      {"profiling_name", "nccl:" + torch_name_for(call)},
      {"time_created_ns", in_nanoseconds(entry.start)},
      {"time_discovered_started_ns", end},
      {"time_discovered_completed_ns", end},
      {"input_sizes", sizes_of(entry.inputs)},
      {"input_dtypes", dtypes_of(entry.inputs)},
      {"output_sizes", sizes_of(entry.outputs)},
      {"output_dtypes", dtypes_of(entry.outputs)},
      {"state", completed ? "completed" : "scheduled"},
      {"retired", !call.is_open()},
      {"timeout_ms", static_cast<std::int64_t>(call.deadline.timeout().count())},
      {"is_p2p", call.route.has_value()},
      {"thread_id", ""},
      {"thread_name", ""},
  });
  if (completed && entry.duration)
    dict.insert("duration_ms", std::chrono::duration<double, std::milli>(*entry.duration).count());
  return dict;
}

}  // namespace

std::string add_to_flight_record(const std::string& dump, const DeviceCalls& calls) {
  // Our groups' ids start far above those of torch's own groups.
  constexpr std::int64_t kFirstGroupId = 1'000'000;
  const PickledDict whole = torch::jit::unpickle(dump.data(), dump.size()).toGenericDict();
  const auto part = [&](const char* key, const c10::IValue& empty) {
    return whole.insert(key, empty).first->value();
  };
  PickledList entries = part("entries", PickledList(c10::AnyType::get())).toList();
  const PickledDict configs = part("pg_config", pickled_dict({})).toGenericDict();
  const PickledDict statuses = part("pg_status", pickled_dict({})).toGenericDict();

  std::map<std::string, GroupProgress> groups;
  for (const auto& call : calls) {
    const GroupInfo& info = *call->group;
    if (info.size() == 1 || (call->route && call->route->peer == info.rank)) continue;
    GroupProgress& group =
        groups.try_emplace(info.name, kFirstGroupId + std::ssize(groups)).first->second;
    if (call->route) ++group.transfers;
    if (!call->route) group.collectives = call->sequence;
    if (!call->route && call->has_completed()) group.completed = call->sequence;
    entries.push_back(entry_for(*call, group, static_cast<std::int64_t>(entries.size())));
    if (configs.contains(info.torch_name())) continue;
    configs.insert(info.torch_name(),
                   pickled_dict({{"name", info.torch_name()},
                                 {"desc", info.name},
                                 {"ranks", fmt::format("{}", info.ranks.to_vector())}}));
  }
  for (const auto& [name, group] : groups) {
    statuses.insert(std::to_string(group.id),
                    pickled_dict({{"last_enqueued_collective", group.collectives},
                                  {"last_started_collective", group.completed},
                                  {"last_completed_collective", group.completed}}));
  }
  const std::vector<char> bytes = torch::jit::pickle(whole);
  return {bytes.begin(), bytes.end()};
}

}  // namespace rankmesh::detail
