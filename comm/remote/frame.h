#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail {

inline constexpr std::uint64_t kMaxFrameBytes = std::uint64_t{4} << 30;
inline constexpr std::size_t kMaxAttachments = 1 << 16;

/// One message of a remote call.
struct Frame {
  enum class Kind : std::uint8_t {
    kRequest,  ///< `body` and `attachments` are the arguments
    kResult,
    kError,   ///< `body` is the reason
    kNotice,  ///< `body` says why the call has not started, and is empty once it has
  };

  Kind kind = Kind::kRequest;
  std::int64_t call = 0;
  std::string group;  ///< of a request, like the next two
  std::string function;
  Duration patience{0};  ///< how much longer the caller waits
  std::string body;
  Tensors attachments;

  [[nodiscard]] Frame answer(Kind reply, std::string text) const {
    return {.kind = reply, .call = call, .body = std::move(text)};
  }
};

/// Throws ArgumentError for what cannot travel, or is past the limits above.
void put_value(Frame& frame, const Value& value);
void put_arguments(Frame& frame, const CallArguments& arguments);
/// Throws Error if the frame is malformed.
CallArguments take_arguments(const Frame& frame, at::Device device);
/// Makes the frame independent of the tensors that it was made from.
Frame with_own_memory(Frame frame);

/// The first message of every frame has at most this size, so its receive can be posted ahead.
inline constexpr std::int64_t kSlotBytes = 32 << 10;

/// The byte tensors to send, in order.
Tensors messages_of(const Frame& frame);
/// Reads the frame that starts in `slot`. `receive` fills a buffer with the next message. Throws
/// Error if it is malformed or past the limits, before allocating for it.
Frame read_frame(const at::Tensor& slot, const std::function<void(const at::Tensor&)>& receive);

}  // namespace rankmesh::detail
