#include "rankmesh/comm/ops/objects.h"

#include <utility>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/comm/ops/messages.h"

namespace rankmesh::detail::ops {
namespace {

/// On the caller's thread, so that a value that cannot travel is refused before anything is sent.
std::string encode(const Arguments& arguments, const Value& value) {
  try {
    return encode_value(value);
  } catch (const ArgumentError& error) {
    arguments.refuse(error.what());
  }
}

Value decode(const Wire& wire, const std::string& message) {
  return decode_value(message, wire.group().device);
}

Value decode_each(const Wire& wire, const Messages& messages) {
  c10::impl::GenericList values(c10::AnyType::get());
  for (const std::string& message : messages) values.push_back(decode(wire, message));
  return values;
}

Task all_gather_object(const GroupInfo& group, const Value& value, const CallOptions& options) {
  const Arguments arguments(group, Operation::kAllGatherObject, options.timeout);
  return {arguments.call, [mine = encode(arguments, value)](Wire& wire) -> Result {
            return decode_each(wire, all_gather_messages(wire, mine));
          }};
}

Task broadcast_object(const GroupInfo& group, const Value& value, Peer root,
                      const CallOptions& options) {
  Arguments arguments(group, Operation::kBroadcastObject, options.timeout);
  const int from = arguments.root(root);
  return {
      arguments.call,
      [from, message = from == group.rank ? encode(arguments, value) : ""](Wire& wire) -> Result {
        return decode(wire, broadcast_message(wire, message, from));
      }};
}

Task gather_object(const GroupInfo& group, const Value& value, Peer root,
                   const CallOptions& options) {
  Arguments arguments(group, Operation::kGatherObject, options.timeout);
  const int to = arguments.root(root);
  Messages outgoing(group.size());
  outgoing[to] = encode(arguments, value);
  return {arguments.call, [to, outgoing = std::move(outgoing)](Wire& wire) -> Result {
            const Messages arrived = all_to_all_messages(wire, outgoing);
            return to == wire.group().rank ? decode_each(wire, arrived) : decode_each(wire, {});
          }};
}

Task scatter_object(const GroupInfo& group, c10::ArrayRef<Value> values, Peer root,
                    const CallOptions& options) {
  Arguments arguments(group, Operation::kScatterObject, options.timeout);
  const int from = arguments.root(root);
  if (from == group.rank || !values.empty()) arguments.one_per_member("the list", values.size());
  Messages outgoing(group.size());
  for (int to = 0; from == group.rank && to < group.size(); ++to)
    outgoing[to] = encode(arguments, values[to]);
  return {arguments.call, [from, outgoing = std::move(outgoing)](Wire& wire) -> Result {
            return decode(wire, all_to_all_messages(wire, outgoing)[from]);
          }};
}

Task send_object(const GroupInfo& group, const Value& value, Peer to, const CallOptions& options) {
  Arguments arguments(group, Operation::kSendObject, options.timeout);
  const int peer = arguments.route(to, Transfer::Direction::kSend);
  return {arguments.call, [peer, message = encode(arguments, value)](Wire& wire) -> Result {
            send_message(wire, message, peer);
            return Value();
          }};
}

Task recv_object(const GroupInfo& group, Peer from, const CallOptions& options) {
  Arguments arguments(group, Operation::kRecvObject, options.timeout);
  const int peer = arguments.route(from, Transfer::Direction::kRecv);
  return {arguments.call,
          [peer](Wire& wire) -> Result { return decode(wire, recv_message(wire, peer)); }};
}

Task task_for(const GroupInfo& group, Operation operation, const Value& value, Peer peer,
              const CallOptions& options) {
  switch (operation) {
    case Operation::kAllGatherObject:
      return all_gather_object(group, value, options);
    case Operation::kBroadcastObject:
      return broadcast_object(group, value, peer, options);
    case Operation::kGatherObject:
      return gather_object(group, value, peer, options);
    case Operation::kScatterObject:
      return scatter_object(group, value.toListRef(), peer, options);
    case Operation::kSendObject:
      return send_object(group, value, peer, options);
    default:
      return recv_object(group, peer, options);
  }
}

}  // namespace

Task object(const GroupInfo& group, Operation operation, const Value& value, Peer peer,
            const CallOptions& options) {
  Task task = task_for(group, operation, value, peer, options);
  task.call.argument = value;
  return task;
}

}  // namespace rankmesh::detail::ops
