#pragma once

#include <memory>
#include <span>

#include "rankmesh/comm/core/digest.h"
#include "rankmesh/comm/core/host_communicator.h"
#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail {

/// Gloo's sends and receives.
///
/// Gloo ends the process if a message is longer than the buffer that receives it, and does not say
/// when it is shorter. So every message is of one of two kinds. A GlooFrame is received into a
/// buffer of the largest size. Any other has a tag that stands for its length, and so meets only a
/// receive of that length.
class GlooMessages {
 public:
  /// Lengths from this one on share a tag. Compare the headers before starting such a message.
  static constexpr std::size_t kSharedTagBytes = (1 << 30) - 2;

  static int tag_for_length(std::size_t bytes) {
    return (1 << 30) + static_cast<int>(std::min(bytes, kSharedTagBytes));
  }

  /// The message is under way once this returns.
  virtual std::unique_ptr<Work> start_message(Primitive::Kind kind, const at::Tensor& flat,
                                              int peer, int tag, const Deadline& deadline) = 0;

 protected:
  ~GlooMessages() = default;
};

/// A message that begins with a CallHeader, and may carry a small payload behind that.
class GlooFrame {
 public:
  /// Up to here, copying a payload into and out of a frame costs less than a second message.
  static constexpr std::size_t kMaxPayload = 64 << 10;

  /// One that can receive any other.
  GlooFrame() : bytes_(allocate(kMaxPayload)) {}
  /// One to send, whose payload has yet to be written.
  GlooFrame(const CallHeader& header, std::size_t payload_bytes) : bytes_(allocate(payload_bytes)) {
    start() = {header, payload_bytes};
  }

  [[nodiscard]] const at::Tensor& bytes() const { return bytes_; }
  [[nodiscard]] const CallHeader& header() const { return start().header; }
  [[nodiscard]] std::span<std::byte> payload() const {
    return memory_of(bytes_).subspan(sizeof(Prefix), start().payload_bytes);
  }

 private:
  struct alignas(64) Prefix {
    CallHeader header;
    std::size_t payload_bytes;
  };

  static at::Tensor allocate(std::size_t payload_bytes) {
    return torch_private::empty_bytes(sizeof(Prefix) + payload_bytes);
  }
  [[nodiscard]] Prefix& start() const { return *static_cast<Prefix*>(bytes_.data_ptr()); }

  at::Tensor bytes_;
};

/// Starts a send or a receive of a link. The receiver's work throws CallsDiffer unless the two
/// headers go together.
std::unique_ptr<Work> start_with_header(GlooMessages& messages, const Primitive& transfer,
                                        const Deadline& deadline);

}  // namespace rankmesh::detail
