#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "rankmesh/comm/types/remote.h"
#include "rankmesh/control/message.h"

namespace rankmesh::detail {

inline constexpr const char* kRpcTopic = "rpc";

/// One message of a remote call, which is either the request or a reply to it.
struct Frame {
  enum class Kind : std::uint8_t {
    /// `body` and `attachments` hold the arguments.
    kRequest,
    /// `body` and `attachments` hold the result.
    kResult,
    /// `body` says why the call failed, and `traceback` where, if that is known.
    kError,
    /// `body` says why the call has not started yet, or is empty to say that it now has.
    kNotice,
    /// The peer has closed its collection.
    kClosed,
  };

  Kind kind = Kind::kRequest;
  /// The caller's number for the call, which replies repeat.
  std::int64_t call = 0;
  /// The group, the function and the time left are set only in a request.
  std::string group;
  std::string function;
  /// How much longer the caller will wait.
  Duration::rep time_left = 0;
  std::string body;
  std::vector<Attachment> attachments;
  std::string traceback;

  /// Returns a reply to this request.
  [[nodiscard]] Frame answer(Kind reply, std::string text = "") const {
    return {.kind = reply, .call = call, .body = std::move(text)};
  }
  auto fields() { return std::tie(kind, call, group, function, time_left, body, traceback); }
};

/// These encode into the frame's body and attachments, which may refer to the memory of the
/// tensors. They throw ArgumentError for a value that cannot be sent, or that exceeds a message's
/// limits.
void put_value(Frame& frame, const Value& value);
void put_arguments(Frame& frame, const CallArguments& arguments);
/// Copies the attachments, so that the frame no longer refers to the tensors that it was made from.
Frame with_own_memory(Frame frame);
Message message_of(Frame frame);

// These decode what has arrived, and throw MalformedMessage if it is not valid.

Frame frame_of(Message message);
Value take_value(const Frame& frame, at::Device device);
CallArguments take_arguments(const Frame& frame, at::Device device);

}  // namespace rankmesh::detail
