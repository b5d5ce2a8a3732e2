#include "rankmesh/comm/backends/gloo/messages.h"

#include <algorithm>

namespace rankmesh::detail {
namespace {

/// A transfer that travels as a GlooFrame. If the tensor does not fit into the frame, it follows as
/// a second message.
class TransferWithHeader final : public Work {
 public:
  TransferWithHeader(GlooMessages& messages, const Primitive& transfer, const Deadline& deadline)
      : messages_(messages),
        deadline_(deadline),
        sends_(transfer.kind == Primitive::Kind::kSend),
        tensor_(transfer.transferred()),
        peer_(transfer.peer),
        tag_(transfer.tag),
        header_(CallHeader::of(transfer)),
        frame_(sends_ ? GlooFrame(header_, fits() ? tensor_.nbytes() : 0) : GlooFrame()) {
    if (sends_ && fits()) std::ranges::copy(memory_of(tensor_), frame_.payload().begin());
    frame_work_ = start(frame_.bytes(), tag_);
    if (fits()) return;
    // A length tag replaces the user's tag, so it can be used for only one of those, tag 0. With
    // any other tag, the receiver checks the header before it posts the receive for the tensor.
    if (tag_ == 0 && tensor_.nbytes() < GlooMessages::kSharedTagBytes) {
      tensor_work_ = start(tensor_, GlooMessages::tag_for_length(tensor_.nbytes()));
    } else if (sends_) {
      tensor_work_ = start(tensor_, tag_);
    }
  }

  void wait(const Deadline& deadline) override {
    frame_work_->wait(deadline);
    if (!sends_ && !header_.accepts(frame_.header())) throw CallsDiffer(frame_.header());
    if (!sends_ && fits()) std::ranges::copy(frame_.payload(), memory_of(tensor_).begin());
    if (fits()) return;
    if (!tensor_work_) tensor_work_ = start(tensor_, tag_);
    tensor_work_->wait(deadline);
  }

 private:
  [[nodiscard]] bool fits() const { return tensor_.nbytes() <= GlooFrame::kMaxPayload; }
  std::unique_ptr<Work> start(const at::Tensor& bytes, int tag) {
    return messages_.start_message(sends_ ? Primitive::Kind::kSend : Primitive::Kind::kRecv, bytes,
                                   peer_, tag, deadline_);
  }

  GlooMessages& messages_;
  Deadline deadline_;
  bool sends_;
  at::Tensor tensor_;
  int peer_;
  int tag_;
  CallHeader header_;
  GlooFrame frame_;
  std::unique_ptr<Work> frame_work_;
  std::unique_ptr<Work> tensor_work_;
};

}  // namespace

std::unique_ptr<Work> start_with_header(GlooMessages& messages, const Primitive& transfer,
                                        const Deadline& deadline) {
  return std::make_unique<TransferWithHeader>(messages, transfer, deadline);
}

}  // namespace rankmesh::detail
