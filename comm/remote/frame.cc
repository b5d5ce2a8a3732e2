// On the wire: a magic number, the length of the head, and the head, whose part beyond the slot is
// a second message; then one message for each attachment.

#include "rankmesh/comm/remote/frame.h"

#include <algorithm>
#include <utility>

#include <ATen/EmptyTensor.h>
#include <fmt/format.h>

#include "rankmesh/comm/core/bytes.h"
#include "rankmesh/comm/ops/codec.h"

namespace rankmesh::detail {
namespace {

constexpr std::uint32_t kFrameMagic = 0x31434d52;
constexpr std::size_t kPrefixBytes = sizeof(std::uint32_t) + sizeof(std::uint64_t);
/// Names and the attachments' sizes, on top of the value.
constexpr std::uint64_t kMostOverhead = 1 << 20;

at::Tensor new_bytes(std::uint64_t count) {
  return at::detail::empty_cpu({static_cast<std::int64_t>(count)}, at::kByte);
}

at::Tensor as_message(std::string_view bytes) {
  at::Tensor tensor = new_bytes(bytes.size());
  std::ranges::copy(bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
}

std::string_view as_text(const at::Tensor& bytes) {
  return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
}

void read_head(ByteReader in, Frame& frame, const std::function<void(const at::Tensor&)>& receive) {
  const auto kind = in.number<std::uint8_t>();
  if (kind > static_cast<std::uint8_t>(Frame::Kind::kNotice))
    ByteReader::malformed("it is of an unknown kind");
  frame.kind = static_cast<Frame::Kind>(kind);
  frame.call = in.number<std::int64_t>();
  frame.group = in.string();
  frame.function = in.string();
  frame.patience = std::clamp(Duration(in.number<std::int64_t>()), Duration::zero(), kMaxTimeout);
  frame.body = in.string();

  std::vector<std::uint64_t> sizes(in.count());
  if (sizes.size() > kMaxAttachments) ByteReader::malformed("it holds too many tensors");
  std::uint64_t total = frame.body.size();
  for (std::uint64_t& size : sizes) {
    size = in.number<std::uint64_t>();
    total += std::min(size, kMaxFrameBytes + 1);
  }
  if (total > kMaxFrameBytes) ByteReader::malformed("it is larger than the limit of 4 GiB");
  if (!in.at_end()) ByteReader::malformed("it has bytes after its end");
  for (const std::uint64_t size : sizes) receive(frame.attachments.emplace_back(new_bytes(size)));
}

}  // namespace

void put_value(Frame& frame, const Value& value) {
  frame.body = encode_value(value, &frame.attachments);
  std::uint64_t total = frame.body.size();
  for (const at::Tensor& attachment : frame.attachments) total += attachment.nbytes();
  if (total > kMaxFrameBytes || frame.attachments.size() > kMaxAttachments) {
    throw ArgumentError(
        fmt::format("{} bytes, with {} large tensors, are past a message's limits of 4 GiB and {} "
                    "tensors; send "
                    "them in parts",
                    total, frame.attachments.size(), kMaxAttachments));
  }
}

// One tuple: the number of positional arguments, those, and then names and values in turn.
void put_arguments(Frame& frame, const CallArguments& arguments) {
  Values items = {std::ssize(arguments.positional)};
  items.insert(items.end(), arguments.positional.begin(), arguments.positional.end());
  for (const auto& [name, value] : arguments.keywords) items.insert(items.end(), {name, value});
  put_value(frame, c10::ivalue::Tuple::create(std::move(items)));
}

CallArguments take_arguments(const Frame& frame, at::Device device) {
  const Value tuple = decode_value(frame.body, device, frame.attachments);
  c10::ArrayRef<Value> items;
  if (tuple.isTuple()) items = tuple.toTupleRef().elements();
  if (items.empty() || !items[0].isInt() || items[0].toInt() < 0 ||
      items[0].toInt() >= std::ssize(items))
    ByteReader::malformed("it holds no arguments");
  CallArguments arguments{items.slice(1, items[0].toInt()).vec()};
  for (items = items.slice(1 + arguments.positional.size()); !items.empty();
       items = items.slice(2)) {
    if (items.size() < 2 || !items[0].isString()) ByteReader::malformed("a keyword has no name");
    arguments.keywords.emplace_back(items[0].toStringRef(), items[1]);
  }
  return arguments;
}

Frame with_own_memory(Frame frame) {
  for (at::Tensor& attachment : frame.attachments) attachment = attachment.clone();
  return frame;
}

Tensors messages_of(const Frame& frame) {
  ByteWriter head;
  head.number(frame.kind);
  head.number(frame.call);
  head.string(frame.group);
  head.string(frame.function);
  head.number<std::int64_t>(frame.patience.count());
  head.string(frame.body);
  head.number<std::uint64_t>(frame.attachments.size());
  for (const at::Tensor& attachment : frame.attachments)
    head.number<std::uint64_t>(attachment.nbytes());

  ByteWriter whole;
  whole.number(kFrameMagic);
  whole.string(head.bytes);
  const std::string_view bytes = whole.bytes;
  Tensors messages = {as_message(bytes.substr(0, kSlotBytes))};
  if (bytes.size() > kSlotBytes) messages.push_back(as_message(bytes.substr(kSlotBytes)));
  messages.insert(messages.end(), frame.attachments.begin(), frame.attachments.end());
  return messages;
}

Frame read_frame(const at::Tensor& slot, const std::function<void(const at::Tensor&)>& receive) {
  ByteReader prefix(as_text(slot));
  if (prefix.number<std::uint32_t>() != kFrameMagic) ByteReader::malformed("it is no remote call");
  const auto length = prefix.number<std::uint64_t>();
  if (length > kMaxFrameBytes + kMostOverhead)
    ByteReader::malformed("it is larger than the limit of 4 GiB");

  Frame frame;
  if (length <= prefix.rest().size()) {
    read_head(ByteReader(prefix.rest().substr(0, length)), frame, receive);
    return frame;
  }
  const at::Tensor head = new_bytes(length);
  std::ranges::copy(prefix.rest(), static_cast<char*>(head.data_ptr()));
  receive(head.slice(0, kSlotBytes - kPrefixBytes));
  read_head(ByteReader(as_text(head)), frame, receive);
  return frame;
}

}  // namespace rankmesh::detail
