// The operations on objects, which are encoded and then travel as messages over the CPU.

#include <utility>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/ops/ops.h"

namespace rankmesh::detail::ops {
namespace {

/// This runs on the caller's thread, so that a value that cannot be sent is refused before the call
/// starts.
std::string encode_object(const Arguments& arguments, const Value& value) {
  try {
    return encode_value(value);
  } catch (const ArgumentError& error) {
    arguments.refuse(error.what());
  }
}

Value decode_object(const PrimitiveRunner& runner, const std::string& message) {
  return decode_value(message, runner.group().device);
}

Value decode_each(const PrimitiveRunner& runner, const Messages& messages) {
  c10::List<c10::IValue> values(c10::AnyType::get());
  for (const std::string& message : messages) values.push_back(decode_object(runner, message));
  return values;
}

using Algorithm = std::function<Result(PrimitiveRunner&)>;

Algorithm all_gather_object(const Arguments& arguments, const Value& value) {
  return [mine = encode_object(arguments, value)](PrimitiveRunner& runner) {
    return decode_each(runner, all_gather_messages(runner, mine));
  };
}

Algorithm broadcast_object(const Arguments& arguments, const Value& value, int root) {
  return [root, message = root == arguments.group().rank ? encode_object(arguments, value)
                                                         : ""](PrimitiveRunner& runner) {
    return decode_object(runner, broadcast_message(runner, message, root));
  };
}

Algorithm gather_object(const Arguments& arguments, const Value& value, int root) {
  return [root, mine = encode_object(arguments, value)](PrimitiveRunner& runner) {
    return decode_each(runner, gather_messages(runner, mine, root));
  };
}

Algorithm scatter_object(const Arguments& arguments, c10::ArrayRef<Value> values, int root) {
  const GroupInfo& group = arguments.group();
  if (root == group.rank || !values.empty()) arguments.one_per_member("the list", values.size());
  Messages outgoing(group.size());
  for (int to = 0; root == group.rank && to < group.size(); ++to)
    outgoing[to] = encode_object(arguments, values[to]);
  return [root, outgoing = std::move(outgoing)](PrimitiveRunner& runner) {
    return decode_object(runner, all_to_all_messages(runner, outgoing)[root]);
  };
}

Algorithm send_object(const Arguments& arguments, const Value& value, int to) {
  return [to, message = encode_object(arguments, value)](PrimitiveRunner& runner) {
    send_message(runner, message, to);
    return Value();
  };
}

Algorithm recv_object(int from) {
  return
      [from](PrimitiveRunner& runner) { return decode_object(runner, recv_message(runner, from)); };
}

Algorithm algorithm_for(Arguments& arguments, const Value& value, Peer peer) {
  switch (arguments.call.operation) {
    case Operation::kAllGatherObject:
      return all_gather_object(arguments, value);
    case Operation::kBroadcastObject:
      return broadcast_object(arguments, value, arguments.root(peer));
    case Operation::kGatherObject:
      return gather_object(arguments, value, arguments.root(peer));
    case Operation::kScatterObject:
      return scatter_object(arguments, value.toListRef(), arguments.root(peer));
    case Operation::kSendObject:
      return send_object(arguments, value, arguments.route(peer, Transfer::Direction::kSend));
    default:
      return recv_object(arguments.route(peer, Transfer::Direction::kRecv));
  }
}

}  // namespace

Task object(const GroupInfo& group, Operation operation, const Value& value, Peer peer,
            const CallOptions& options) {
  Arguments arguments(group, operation, options.timeout);
  arguments.call.argument = value;
  Algorithm algorithm = algorithm_for(arguments, value, peer);
  return {std::move(arguments.call), std::move(algorithm)};
}

}  // namespace rankmesh::detail::ops
