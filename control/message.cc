// On the wire: the header's length in 4 bytes, the header, the body, and each attachment.

#include "rankmesh/control/message.h"

#include <sys/mman.h>

#include <algorithm>
#include <tuple>

#include "rankmesh/control/encoding.h"

namespace rankmesh::detail {
namespace {

constexpr std::uint32_t kMaxHeaderBytes = 1 << 20;

/// The topic, the generation, and the sizes of the body and of the attachments.
using Header = std::tuple<std::string, int, std::uint64_t, std::vector<std::uint64_t>>;

}  // namespace

// The page faults of a large attachment take longer than receiving it, so it asks for huge pages.
// It is aligned by hand, because malloc does not reuse a block that it has aligned itself.
Attachment Attachment::allocate(std::size_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  const std::size_t alignment = size < 2 * kHugePage ? 64 : kHugePage;
  std::size_t room = size + alignment;
  const std::shared_ptr<void> block(operator new(room), [](void* held) { operator delete(held); });
  void* start = block.get();
  std::align(alignment, size, start, room);
  if (alignment == kHugePage) madvise(start, size, MADV_HUGEPAGE);
  return {{static_cast<char*>(start), size}, block};
}

std::string header_of(const Message& message) {
  std::vector<std::uint64_t> sizes;
  for (const Attachment& attachment : message.attachments) sizes.push_back(attachment.bytes.size());
  const std::string header =
      encode(Header(message.topic, message.generation, message.body.size(), std::move(sizes)));
  const auto length = static_cast<std::uint32_t>(header.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
}

std::vector<Message> MessageParser::commit(std::size_t count) {
  std::span<const char> arrived = space().first(count);
  if (arrived.data() == field_.data()) {
    field_ = field_.subspan(count);
    arrived = {};
  }
  std::vector<Message> messages;
  while (field_.empty() || !arrived.empty()) {
    const std::size_t taken = std::min(field_.size(), arrived.size());
    std::ranges::copy(arrived.first(taken), field_.begin());
    field_ = field_.subspan(taken);
    arrived = arrived.subspan(taken);
    if (field_.empty() && advance()) {
      messages.push_back(std::exchange(message_, {}));
      expect_length();
    }
  }
  return messages;
}

void MessageParser::expect_length() {
  stage_ = Stage::kLength;
  field_ = {reinterpret_cast<char*>(&header_bytes_), sizeof(header_bytes_)};
}

void MessageParser::read_header() {
  std::tie(message_.topic, message_.generation, body_bytes_, attachment_bytes_) =
      decode<Header>(header_);
  if (attachment_bytes_.size() > kMaxAttachments)
    throw MalformedMessage("it has too many attachments");
  std::uint64_t total = std::min(body_bytes_, kMaxMessageBytes + 1);
  for (const std::uint64_t size : attachment_bytes_) total += std::min(size, kMaxMessageBytes + 1);
  if (total > kMaxMessageBytes) throw MalformedMessage("it is larger than the limit of 4 GiB");
}

bool MessageParser::advance() {
  if (stage_ == Stage::kLength) {
    if (header_bytes_ > kMaxHeaderBytes) throw MalformedMessage("its header is too long");
    header_.resize(header_bytes_);
    field_ = header_;
    stage_ = Stage::kHeader;
    return false;
  }
  if (std::exchange(stage_, Stage::kContent) == Stage::kHeader) read_header();

  if (const std::size_t filled = message_.body.size(); filled < body_bytes_) {
    message_.body.resize(std::min(body_bytes_, (2 * filled) + buffer_.size()));
    field_ = std::span(message_.body).subspan(filled);
    return false;
  }
  const std::size_t next = message_.attachments.size();
  if (next == attachment_bytes_.size()) return true;
  field_ = message_.attachments.emplace_back(Attachment::allocate(attachment_bytes_[next])).bytes;
  return false;
}

}  // namespace rankmesh::detail
