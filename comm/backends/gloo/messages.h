#pragma once

#include <memory>
#include <span>

#include "rankmesh/comm/core/digest.h"
#include "rankmesh/comm/core/host_communicator.h"
#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail {

/// The interface to Gloo's sends and receives.
///
/// Gloo ends the process if a message is longer than the buffer that receives it, and reports
/// nothing if it is shorter. So we send only two kinds of message. A GlooFrame is always received
/// into a buffer of the largest frame's size. Any other message has a tag that encodes its length,
/// so it can only match a receive of that length.
class GlooMessages {
 public:
  /// Messages of this many bytes or more all share one tag, so the members must compare their
  /// headers before they start one.
  static constexpr std::size_t kSharedTagBytes = (1 << 30) - 2;

  static int tag_for_length(std::size_t bytes) {
    return (1 << 30) + static_cast<int>(std::min(bytes, kSharedTagBytes));
  }

  /// Starts to send or receive `flat`. The message makes progress from then on, whether or not
  /// anyone waits for it. Throws PeerError if the peer is already known to be lost.
  virtual std::unique_ptr<Work> start_message(Primitive::Kind kind, const at::Tensor& flat,
                                              int peer, int tag, const Deadline& deadline) = 0;

 protected:
  ~GlooMessages() = default;
};

/// A message that consists of a CallHeader and an optional small payload.
class GlooFrame {
 public:
  /// Up to this size, copying a payload into and out of a frame costs less than a second message.
  static constexpr std::size_t kMaxPayload = 64 << 10;

  /// Makes a frame that is large enough to receive any other.
  GlooFrame() : bytes_(allocate(kMaxPayload)) {}
  /// Makes a frame to send. The caller then fills in its payload().
  GlooFrame(const CallHeader& header, std::size_t payload_bytes) : bytes_(allocate(payload_bytes)) {
    prefix() = {header, payload_bytes};
  }

  [[nodiscard]] const at::Tensor& bytes() const { return bytes_; }
  [[nodiscard]] const CallHeader& header() const { return prefix().header; }
  [[nodiscard]] std::span<std::byte> payload() const {
    return memory_of(bytes_).subspan(sizeof(Prefix), prefix().payload_bytes);
  }

 private:
  struct alignas(64) Prefix {
    CallHeader header;
    std::size_t payload_bytes;
  };

  static at::Tensor allocate(std::size_t payload_bytes) {
    return torch_private::empty_bytes(sizeof(Prefix) + payload_bytes);
  }
  [[nodiscard]] Prefix& prefix() const { return *static_cast<Prefix*>(bytes_.data_ptr()); }

  at::Tensor bytes_;
};

/// Starts a send or a receive on a link, with the call's header ahead of the data. Waiting for the
/// receive throws CallsDiffer if the sender's header does not match the receiver's.
std::unique_ptr<Work> start_with_header(GlooMessages& messages, const Primitive& transfer,
                                        const Deadline& deadline);

}  // namespace rankmesh::detail
