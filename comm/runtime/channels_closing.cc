// The steps in which a group's channels close.

#include <algorithm>
#include <thread>

#include "rankmesh/comm/runtime/channels.h"

namespace rankmesh::detail {

void Channels::refuse_calls(bool cut_short) {
  closed_ = true;
  const std::shared_ptr<TransferQueues> transfers = transfers_if_used();
  const bool is_busy = starting_ > 0 || !collectives_.idle() || (transfers && !transfers->idle());
  if (cut_short && is_busy) abort();
  if (transfers) transfers->note_closing();
}

void Channels::finish_host_calls(bool cut_short, const Deadline& grace) {
  refuse_calls(cut_short);
  while (starting_ > 0) std::this_thread::sleep_for(Duration(1));
  collectives_.drain();
  if (const auto transfers = transfers_if_used()) finish_transfers(*transfers, grace);
}

void Channels::finish_transfers(TransferQueues& transfers, const Deadline& grace) {
  // A transfer that nobody waits for has no deadline of its own, so the group's timeout applies.
  for (const Deadline deadline(timeout_); !transfers.idle(); deadline.pause()) {
    if (failed_ || deadline.expired()) {
      if (!failed_) abort();
      transfers.release_parked();
    } else if (const auto peers = transfers.peers_if_only_unmatched_remain(grace.expired())) {
      is_dropping_transfers_ = true;
      transfers.release_parked();
      const std::scoped_lock teardown(teardown_);
      for (const auto& [key, link] : communicators()) {
        if (!key.first && std::ranges::count(*peers, key.second) > 0) link->abort();
      }
    }
  }
  transfers.drain();
}

std::exception_ptr Channels::dropped(Operation operation) const {
  return std::make_exception_ptr(AbortedError(
      group_->context(operation) + ": the group was closed before the peer came to the transfer"));
}

void Channels::finish_device_work(const Deadline& grace) {
  for (const Deadline waited = Deadline::never(); !job_->failed; waited.pause()) {
    const PendingLaunches::Findings left = work_.sweep();
    if (!left.oldest) return;
    const auto is_unmatched = [&](const auto& receive) { return has_no_sender_yet(*receive); };
    if (grace.expired() && !left.has_other_calls &&
        std::ranges::all_of(left.standing_receives, is_unmatched)) {
      // Nothing reads what they would have received, so aborting their kernels harms nobody.
      work_.mark_failed();
      return release_kernels();
    }
  }
}

// A call leaves its log once both ends have made it.
bool Channels::has_no_sender_yet(const Record& receive) {
  return std::ranges::any_of(call_logs(), [&](const auto& entry) {
    const auto& [sequence, log] = entry;
    const std::shared_ptr<const Record> first = log->at(log->agreed());
    return first && first->id <= receive.id &&
           sequence.route == Route{receive.route.value().peer, Transfer::Direction::kRecv};
  });
}

// Closing a device communicator waits for its peers. Aborting one waits for its kernels, which may
// be queued behind those of another. So all of them begin before any is waited for.
void Channels::begin_closing(bool cut_short) {
  if (!generation_->watch->is_regrouping()) generation_->watch->finish_announcing();
  const std::scoped_lock teardown(teardown_);
  for (const auto& [key, communicator] : communicators()) {
    if (failed_ || (cut_short && key.first)) {
      communicator->abort();
    } else {
      communicator->begin_closing();
    }
  }
}

void Channels::close(bool cut_short) {
  begin_closing(cut_short);
  const std::scoped_lock teardown(teardown_);
  std::map<Key, std::shared_ptr<Communicator>> closing;
  {
    const std::scoped_lock lock(mutex_);
    released_ = true;
    closing.swap(communicators_);
  }
  for (const auto& [key, communicator] : closing) communicator->close();
  if (transfers_if_used()) job_->transfers->forget(key());
  work_.mark_released();
}

}  // namespace rankmesh::detail
