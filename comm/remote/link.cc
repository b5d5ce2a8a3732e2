#include "rankmesh/comm/remote/link.h"

#include <utility>

#include <ATen/ops/zeros.h>

#include "rankmesh/comm/core/failure.h"

namespace rankmesh::detail {
namespace {

constexpr int kFrameTag = 0;
constexpr int kUnusedTag = 1;

}  // namespace

Sending::~Sending() {
  for (const auto& work : works_) {
    try {
      work->wait(Deadline::never());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The link's own threads report its loss.
    }
  }
}

std::shared_ptr<Link> Link::open(const Transport& transport, const CommunicatorSpec& spec,
                                 Events events) {
  const auto link = std::make_shared<Link>(transport, spec, std::move(events));
  const auto until_lost = [link](void (Link::*body)()) {
    return [link, body](const std::stop_token& /*stop*/) {
      try {
        ((*link).*body)();
      } catch (const std::exception& error) {
        link->lose(cause_of(error));
      }
    };
  };
  link->reader_ = Thread("rankmesh-link", until_lost(&Link::read));
  link->watcher_ = Thread("rankmesh-link", until_lost(&Link::watch));
  return link;
}

Link::Link(const Transport& transport, const CommunicatorSpec& spec, Events events)
    : communicator_(transport(spec)),
      peer_(1 - spec.members.rank),
      connect_by_(spec.timeout),
      events_(std::move(events)) {}

std::shared_ptr<Sending> Link::send(const Frame& frame) {
  const Tensors messages = messages_of(frame);
  auto sending = std::make_shared<Sending>();
  const std::scoped_lock lock(mutex_);
  try {
    for (const at::Tensor& message : lost_ ? Tensors() : messages) {
      const Primitive send{
          .kind = Primitive::Kind::kSend, .input = message, .peer = peer_, .tag = kFrameTag};
      sending->works_.push_back(communicator_->start({&send, 1}, Deadline::never()));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the link's own threads report its loss
  }
  return sending;
}

void Link::close() {
  lose("the link was closed");
  reader_.stop();
  watcher_.stop();
  const std::scoped_lock lock(teardown_, mutex_);
  if (!std::exchange(closed_, true)) communicator_->close();
}

void Link::read() {
  if (events_.before_connecting) events_.before_connecting();
  communicator_->connect(connect_by_);
  {
    const std::scoped_lock lock(mutex_);
    connected_ = true;
  }
  changed_.notify_all();
  if (events_.opened) events_.opened(*this);

  const at::Tensor slot = at::zeros({kSlotBytes}, at::kByte);
  while (true) {
    receive(slot, kFrameTag);
    events_.received(
        *this, read_frame(slot, [&](const at::Tensor& buffer) { receive(buffer, kFrameTag); }));
  }
}

/// Gloo never fails a transfer that a peer's death cut in half, but it does fail one that has not
/// begun. So a receive that nothing will match stands guard.
void Link::watch() {
  constexpr Duration kBetweenProbes(200);
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kBetweenProbes, [&] { return connected_ || lost_; })) {
    lock.unlock();
    if (events_.peer_has_ended())
      throw PeerError("its process has ended, or has closed its collection");
    lock.lock();
  }
  lock.unlock();
  receive(at::zeros({1}, at::kByte), kUnusedTag);
  throw Error("malformed message: it has an unknown tag");
}

void Link::receive(const at::Tensor& buffer, int tag) {
  const Primitive recv{.kind = Primitive::Kind::kRecv, .output = buffer, .peer = peer_, .tag = tag};
  std::unique_lock lock(mutex_);
  if (lost_) throw AbortedError("the link is lost");
  const std::unique_ptr<Work> work = communicator_->start({&recv, 1}, Deadline::never());
  lock.unlock();
  work->wait(Deadline::never());
}

void Link::lose(const std::string& cause) {
  {
    const std::scoped_lock teardown(teardown_);
    {
      const std::scoped_lock lock(mutex_);
      if (lost_.exchange(true)) return;
    }
    changed_.notify_all();
    communicator_->abort();
  }
  if (events_.lost) events_.lost(cause);
}

}  // namespace rankmesh::detail
