#include "rankmesh/comm/backends/common/comparing.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "rankmesh/comm/core/digest.h"
#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail {
namespace {

using torch_private::empty_bytes;

/// The message that a sender sends ahead of its tensor.
struct Announcement {
  CallHeader header;
  std::size_t bytes;
};

/// Compares each call on one communicator, and then moves its data on another.
class ComparedCommunicator final : public HostCommunicator {
 public:
  ComparedCommunicator(std::shared_ptr<HostCommunicator> comparing,
                       std::shared_ptr<HostCommunicator> carrying, Duration timeout)
      : comparing_(std::move(comparing)), carrying_(std::move(carrying)), timeout_(timeout) {}

  std::string name() const override { return carrying_->name(); }
  void connect(const Deadline& deadline) override { carrying_->connect(deadline); }
  bool connected() const override { return carrying_->connected(); }
  bool notices_deaths() const override {
    return comparing_->notices_deaths() && carrying_->notices_deaths();
  }

  std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& deadline) override {
    if (primitive.header != nullptr) {
      compare(primitive, deadline);
      // The extra messages of the checked mode are empty, so the comparison has done all their
      // work. Sending one could hang, since a receiver that has refused its header never takes it.
      if (primitive.is_transfer() && primitive.transferred().nbytes() == 0)
        return std::make_unique<FinishedWork>();
    }
    // The carrying backend may ignore abort(), so it never gets a wait without a deadline.
    const Deadline bounded = deadline.timeout() > kMaxTimeout ? Deadline(timeout_) : deadline;
    std::unique_ptr<Work> work = carrying_->start(primitive, bounded);
    if (primitive.header == nullptr) return work;
    work->wait(bounded);
    return std::make_unique<FinishedWork>();
  }

  void set_timeout(Duration timeout) override {
    timeout_ = timeout;
    carrying_->set_timeout(timeout);
  }
  void abort() override {
    comparing_->abort();
    carrying_->abort();
  }
  void close() override {
    comparing_->close();
    carrying_->close();
  }
  c10d::Backend* c10d_backend() const override { return carrying_->c10d_backend(); }

 private:
  /// Compares the calls by running an empty primitive that carries the same header.
  void compare(const Primitive& primitive, const Deadline& deadline) {
    const CallHeader header = CallHeader::of(primitive);
    Primitive empty{.kind = Primitive::Kind::kBarrier};
    if (primitive.is_transfer()) {
      empty = primitive;
      empty.input = empty.output = empty_bytes(0);
    }
    empty.header = &header;
    comparing_->start(empty, deadline)->wait(deadline);
  }

  std::shared_ptr<HostCommunicator> comparing_;
  std::shared_ptr<HostCommunicator> carrying_;
  std::atomic<Duration> timeout_;
};

}  // namespace

void compare_in_own_step(HostCommunicator& communicator, int size, const Primitive& primitive,
                         const Deadline& deadline) {
  const CallHeader own = CallHeader::of(primitive);
  const auto run = [&](const Primitive& step) {
    communicator.start(step, deadline)->wait(deadline);
  };
  if (primitive.is_transfer()) {
    const auto transfer = [&](const at::Tensor& bytes) {
      run({primitive.kind, bytes, bytes, {}, primitive.peer, primitive.tag});
    };
    const at::Tensor bytes = empty_bytes(sizeof(Announcement));
    const auto* sent = new (bytes.data_ptr()) Announcement{own, primitive.transferred().nbytes()};
    transfer(bytes);
    if (own.accepts(sent->header)) return;
    // Receive the refused message and drop it, or the sender would wait until its timeout.
    transfer(empty_bytes(sent->bytes));
    throw CallsDiffer(sent->header);
  }
  const at::Tensor bytes = empty_bytes(size * sizeof(Digest));
  const at::Tensor input = empty_bytes(sizeof(Digest));
  std::memcpy(input.data_ptr(), &own.digest, sizeof(Digest));
  run({Primitive::Kind::kAllGather, input, bytes});
  const std::span all(static_cast<const Digest*>(bytes.const_data_ptr()), size);
  Digest merged = all.front();
  for (const Digest& each : all.subspan(1)) merged.merge(each);
  if (!merged.is_agreed()) throw CallsDiffer();
}

HostFactory compared_on(HostFactory comparing, HostFactory carrying) {
  return [comparing = std::move(comparing),
          carrying = std::move(carrying)](const CommunicatorSpec& spec) {
    return std::make_shared<ComparedCommunicator>(comparing(spec), carrying(spec), spec.timeout);
  };
}

}  // namespace rankmesh::detail
