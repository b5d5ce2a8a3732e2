#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace rankmesh::detail {

/// Of a message's body and attachments together.
inline constexpr std::uint64_t kMaxMessageBytes = std::uint64_t{4} << 30;
inline constexpr std::size_t kMaxAttachments = 1 << 16;

/// Bytes that travel without being copied. Each that arrives has an allocation of its own.
struct Attachment {
  std::span<char> bytes;
  std::shared_ptr<void> owner;

  static Attachment allocate(std::size_t size);
};

/// Of what processes say to one another whatever their ranks.
inline constexpr int kNoGeneration = -1;

struct Message {
  std::string topic;
  std::string body;
  std::vector<Attachment> attachments;
  int generation = kNoGeneration;  ///< that of the endpoint which dialed, and which fills it in
  /// If none of it has left by then, it may be dropped.
  std::chrono::steady_clock::time_point expiry = std::chrono::steady_clock::time_point::max();
};

/// The bytes that come before the message's body, which its attachments follow.
std::string header_of(const Message& message);

/// Turns a stream of bytes into messages. Memory is touched only as bytes arrive for it.
class MessageParser {
 public:
  MessageParser() { expect_length(); }
  MessageParser(const MessageParser&) = delete;
  MessageParser& operator=(const MessageParser&) = delete;

  /// Where the stream's next bytes go. Never empty.
  std::span<char> space() { return field_.size() < buffer_.size() ? buffer_ : field_; }
  /// Takes that many bytes from space(), and returns the messages that they complete. Throws
  /// MalformedMessage, after which the stream is of no use.
  std::vector<Message> commit(std::size_t count);

 private:
  enum class Stage : std::uint8_t { kLength, kHeader, kContent };

  void expect_length();
  void read_header();
  /// The field is full. Returns whether the message is, too.
  bool advance();

  std::array<char, 8192> buffer_;  // so that a small message takes one read
  std::span<char> field_;          // what is left to fill of the current one
  Stage stage_ = Stage::kLength;
  std::uint32_t header_bytes_ = 0;
  std::string header_;
  std::uint64_t body_bytes_ = 0;
  std::vector<std::uint64_t> attachment_bytes_;
  Message message_;
};

}  // namespace rankmesh::detail
