#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace rankmesh::detail {

/// The limit on the size of a message's body and attachments together.
inline constexpr std::uint64_t kMaxMessageBytes = std::uint64_t{4} << 30;
inline constexpr std::size_t kMaxAttachments = 1 << 16;

/// A block of bytes that is sent without being copied. `owner` keeps the bytes alive. Each
/// attachment that is received gets an allocation of its own.
struct Attachment {
  std::span<char> bytes;
  std::shared_ptr<void> owner;

  static Attachment allocate(std::size_t size);
};

/// Marks a message between processes as such, which is valid whatever ranks they have.
inline constexpr int kNoGeneration = -1;

/// What one endpoint sends to another. The topic selects the receiver's handler.
struct Message {
  std::string topic;
  std::string body;
  std::vector<Attachment> attachments;
  int generation = kNoGeneration;  ///< The connection sets it to that of the dialling endpoint.
  /// The message may be dropped if none of it has been sent by this time.
  std::chrono::steady_clock::time_point expiry = std::chrono::steady_clock::time_point::max();
};

/// Returns the bytes that precede the message's body on the wire. The attachments follow the body.
std::string header_of(const Message& message);

/// Turns a stream of bytes into messages. It touches memory only as bytes arrive to fill it, so a
/// false size in a header costs little. It is not thread-safe.
class MessageParser {
 public:
  MessageParser() { expect_length(); }
  MessageParser(const MessageParser&) = delete;
  MessageParser& operator=(const MessageParser&) = delete;

  /// Returns the buffer into which the stream's next bytes should be read. It is never empty.
  std::span<char> space() { return field_.size() < buffer_.size() ? buffer_ : field_; }
  /// Takes the first `count` bytes of space(), and returns the messages that they complete. Throws
  /// MalformedMessage, after which the parser must not be used again.
  std::vector<Message> commit(std::size_t count);

 private:
  enum class Stage : std::uint8_t { kLength, kHeader, kContent };

  void expect_length();
  void read_header();
  /// Moves on from a field that is full. Returns whether the whole message is complete.
  bool advance();

  std::array<char, 8192> buffer_;  // Lets a small message arrive in one read.
  std::span<char> field_;          // The unfilled part of the current field.
  Stage stage_ = Stage::kLength;
  std::uint32_t header_bytes_ = 0;
  std::string header_;
  std::uint64_t body_bytes_ = 0;
  std::vector<std::uint64_t> attachment_bytes_;
  Message message_;
};

}  // namespace rankmesh::detail
