#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "rankmesh/comm/types/remote.h"
#include "rankmesh/control/message.h"

namespace rankmesh::detail {

inline constexpr const char* kRpcTopic = "rpc";

/// One message of a remote call.
struct Frame {
  enum class Kind : std::uint8_t {
    kRequest,  ///< `body` and `attachments` are the arguments
    kResult,
    kError,   ///< `body` is the reason
    kNotice,  ///< `body` says why the call has not started, and is empty once it has
    kClosed,  ///< the peer has closed its collection
  };

  Kind kind = Kind::kRequest;
  std::int64_t call = 0;
  std::string group;  ///< of a request, like the next two
  std::string function;
  Duration::rep time_left = 0;  ///< how much longer the caller waits
  std::string body;
  std::vector<Attachment> attachments;

  [[nodiscard]] Frame answer(Kind reply, std::string text = "") const {
    return {.kind = reply, .call = call, .body = std::move(text)};
  }
  auto fields() { return std::tie(kind, call, group, function, time_left, body); }
};

/// Throws ArgumentError for what cannot travel, or is past a message's limits.
void put_value(Frame& frame, const Value& value);
void put_arguments(Frame& frame, const CallArguments& arguments);
/// Makes the frame independent of the tensors that it was made from.
Frame with_own_memory(Frame frame);
Message message_of(Frame frame);

// These throw MalformedMessage.

Frame frame_of(Message message);
Value take_value(const Frame& frame, at::Device device);
CallArguments take_arguments(const Frame& frame, at::Device device);

}  // namespace rankmesh::detail
