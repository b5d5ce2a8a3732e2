#include "rankmesh/comm/rpc/frame.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <fmt/format.h>

#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/control/deadline.h"
#include "rankmesh/control/encoding.h"

MSGPACK_ADD_ENUM(rankmesh::detail::Frame::Kind);

namespace rankmesh::detail {

void put_value(Frame& frame, const Value& value) {
  constexpr std::uint64_t kRoomForNames = 4096;
  Tensors tensors;
  frame.body = encode_value(value, &tensors);
  std::uint64_t total = frame.body.size();
  for (const at::Tensor& bytes : tensors) {
    total += bytes.nbytes();
    frame.attachments.push_back({{static_cast<char*>(bytes.data_ptr()), bytes.nbytes()},
                                 std::make_shared<at::Tensor>(bytes)});
  }
  if (total + kRoomForNames > kMaxMessageBytes || tensors.size() > kMaxAttachments) {
    throw ArgumentError(
        fmt::format("the message has {} bytes and {} large tensors, but the limits are 4 GiB and "
                    "{} tensors; send the data in parts",
                    total, tensors.size(), kMaxAttachments));
  }
}

// The arguments are one tuple. It holds the number of positional arguments, then those arguments,
// and then each keyword's name and value.
void put_arguments(Frame& frame, const CallArguments& arguments) {
  Values items = {std::ssize(arguments.positional)};
  items.insert(items.end(), arguments.positional.begin(), arguments.positional.end());
  for (const auto& [name, value] : arguments.keywords) items.insert(items.end(), {name, value});
  put_value(frame, c10::ivalue::Tuple::create(std::move(items)));
}

Frame with_own_memory(Frame frame) {
  for (Attachment& attachment : frame.attachments) {
    const Attachment given =
        std::exchange(attachment, Attachment::allocate(attachment.bytes.size()));
    std::ranges::copy(given.bytes, attachment.bytes.begin());
  }
  return frame;
}

Message message_of(Frame frame) {
  Message message{kRpcTopic, encode(frame), std::move(frame.attachments)};
  if (frame.kind == Frame::Kind::kRequest)
    message.expiry = Deadline(Duration(frame.time_left)).at();
  return message;
}

Frame frame_of(Message message) {
  auto frame = decode<Frame>(message.body);
  if (frame.kind > Frame::Kind::kClosed) throw MalformedMessage("it is of an unknown kind");
  frame.time_left = std::clamp<Duration::rep>(frame.time_left, 0, kMaxTimeout.count());
  frame.attachments = std::move(message.attachments);
  return frame;
}

Value take_value(const Frame& frame, at::Device device) {
  Tensors tensors;
  for (const Attachment& attachment : frame.attachments) {
    tensors.push_back(at::for_blob(attachment.bytes.data(), {std::ssize(attachment.bytes)})
                          .deleter([owner = attachment.owner](void* /*bytes*/) {})
                          .allocator(c10::GetCPUAllocator())
                          .resizeable_storage()
                          .options(at::kByte)
                          .make_tensor());
  }
  return decode_value(frame.body, device, tensors);
}

CallArguments take_arguments(const Frame& frame, at::Device device) {
  const Value tuple = take_value(frame, device);
  c10::ArrayRef<Value> items;
  if (tuple.isTuple()) items = tuple.toTupleRef().elements();
  if (items.empty() || !items[0].isInt() || items[0].toInt() < 0 ||
      items[0].toInt() >= std::ssize(items))
    throw MalformedMessage("it holds no arguments");
  CallArguments arguments{items.slice(1, items[0].toInt()).vec()};
  for (items = items.slice(1 + arguments.positional.size()); !items.empty();
       items = items.slice(2)) {
    if (items.size() < 2 || !items[0].isString()) throw MalformedMessage("a keyword has no name");
    arguments.keywords.emplace_back(items[0].toStringRef(), items[1]);
  }
  return arguments;
}

}  // namespace rankmesh::detail
