#include "rankmesh/comm/backends/gloo/work.h"

#include <utility>

#include <c10/util/ScopeExit.h>

#include "rankmesh/comm/backends/common/issue.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

/// A collective on Gloo's worker thread. It waits on the future, because nothing can interrupt a
/// wait on the c10d::Work itself.
class InFlight::Collective final : public Work {
 public:
  Collective(std::shared_ptr<InFlight> owner, c10d::Work& work)
      : owner_(std::move(owner)), future_(work.getFuture()) {
    {
      const std::scoped_lock lock(owner_->mutex_);
      ++owner_->collectives_;
    }
    future_->addCallback([owner = owner_](c10::ivalue::Future& /*future*/) {
      {
        const std::scoped_lock lock(owner->mutex_);
        --owner->collectives_;
      }
      owner->changed_.notify_all();
    });
  }

  void wait(const Deadline& deadline) override {
    {
      std::unique_lock lock(owner_->mutex_);
      owner_->changed_.wait_until(lock, deadline.at(),
                                  [&] { return future_->completed() || owner_->aborted_; });
      if (owner_->aborted_) throw AbortedError("aborted");
    }
    if (!future_->completed()) throw timeout_error(deadline);
    if (future_->hasError())
      throw PeerError("lost a peer: " +
                      cause_of(std::runtime_error(future_->tryRetrieveErrorMessage())));
  }

 private:
  std::shared_ptr<InFlight> owner_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

/// A send or a receive. Gloo gives it no future, so the watchdog's thread has to wake its wait at
/// the deadline, or when the peer is lost.
class InFlight::Transfer final : public Work {
 public:
  Transfer(std::shared_ptr<InFlight> owner, c10::intrusive_ptr<c10d::Work> work, int peer)
      : owner_(std::move(owner)), work_(std::move(work)), peer_(peer) {}

  ~Transfer() override {
    if (finished_) return;
    const std::scoped_lock lock(owner_->mutex_);
    if (!owner_->aborted_) owner_->abandoned_.push_back(std::move(work_));
  }

  void wait(const Deadline& deadline) override {
    if (wait_until_woken(deadline)) return;
    if (const auto failure = failure_of_peer()) {
      // A wait that was woken reports no message, even if the message arrived just before the peer
      // left. So wait once more to find out.
      if (wait_until_woken(deadline)) return;
      if (!deadline.expired()) throw PeerError("lost a peer: " + *failure);
    }
    if (deadline.expired()) throw timeout_error(deadline);
    throw AbortedError("aborted");
  }

 private:
  bool wait_until_woken(const Deadline& deadline) {
    register_wait(deadline);
    const auto leave = c10::make_scope_exit([&] {
      const std::scoped_lock lock(owner_->mutex_);
      owner_->awaited_.erase(work_.get());
    });
    try {
      finished_ = work_->wait(deadline.remaining() + kBackendTimeoutLag);
    } catch (const std::exception& error) {
      if (!deadline.expired()) throw PeerError("lost a peer: " + cause_of(error));
    }
    return finished_;
  }

  std::optional<std::string> failure_of_peer() {
    const std::scoped_lock lock(owner_->mutex_);
    return owner_->aborted_ ? std::nullopt : owner_->probes_[peer_].failure;
  }

  void register_wait(const Deadline& deadline) {
    const std::scoped_lock lock(owner_->mutex_);
    if (owner_->aborted_) work_->abort();
    owner_->awaited_.emplace(work_.get(), Wait{deadline, peer_});
    if (!std::exchange(owner_->watched_, true)) {
      owner_->watchdog_->watch([weak = owner_->weak_from_this()] {
        const auto owner = weak.lock();
        return owner && owner->wake_stuck_transfers();
      });
    }
  }

  std::shared_ptr<InFlight> owner_;
  c10::intrusive_ptr<c10d::Work> work_;
  int peer_;
  bool finished_ = false;
};

std::unique_ptr<Work> InFlight::collective(c10d::Work& work) {
  return std::make_unique<Collective>(shared_from_this(), work);
}

std::unique_ptr<Work> InFlight::transfer(c10::intrusive_ptr<c10d::Work> work, int peer) {
  return std::make_unique<Transfer>(shared_from_this(), std::move(work), peer);
}

void InFlight::abort(const std::function<void()>& close_sockets) {
  std::unique_lock lock(mutex_);
  if (std::exchange(aborted_, true)) return;
  lock.unlock();
  close_sockets();
  lock.lock();
  for (const auto& [transfer, wait] : awaited_) transfer->abort();
  // Give Gloo's worker time to stop using the caller's tensors before the caller is released.
  changed_.wait_for(lock, std::chrono::milliseconds(200), [&] { return collectives_ == 0; });
  changed_.notify_all();
}

std::vector<c10::intrusive_ptr<c10d::Work>> InFlight::close() {
  const std::scoped_lock lock(mutex_);
  backend_.reset();
  probes_.clear();
  return std::exchange(abandoned_, {});
}

bool InFlight::wake_stuck_transfers() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [transfer, wait] : awaited_) {
    if (wait.deadline.expired() || has_lost(wait.peer)) transfer->abort();
  }
  return watched_ = !awaited_.empty();
}

bool InFlight::has_lost(int peer) {
  if (aborted_ || !backend_) return false;
  Probe& probe = probes_[peer];
  if (probe.failure) return true;
  try {
    if (!probe.work) {
      const SigpipeGuard guard;
      Tensors nothing = {at::empty({1}, at::kByte)};
      probe.work = backend_->recv(nothing, peer, kUnusedTag);
    }
    // After abort(), wait() returns at once, or throws if the connection has broken.
    probe.work->abort();
    probe.work->wait(kMaxTimeout);
  } catch (const std::exception& error) {
    probe.failure = cause_of(error);
  }
  return probe.failure.has_value();
}

}  // namespace rankmesh::detail
