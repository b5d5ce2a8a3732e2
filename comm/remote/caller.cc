#include "rankmesh/comm/remote/caller.h"

#include <utility>

namespace rankmesh::detail {

bool Caller::start(Frame request, const std::shared_ptr<OutgoingCall>& call) {
  const auto entry = std::make_shared<Entry>(Entry{call, std::move(request)});
  const std::scoped_lock in_order(sending_);
  {
    const std::scoped_lock lock(mutex_);
    if (lost_) return false;
    entry->request.call = ++last_number_;
    entries_[last_number_] = entry;
  }
  if (send_) send(*entry);
  return true;
}

void Caller::open(std::function<std::shared_ptr<Sending>(const Frame&)> send) {
  const std::scoped_lock in_order(sending_);
  send_ = std::move(send);
  std::unique_lock lock(mutex_);
  // A call that has ended while the link was opening must not start now.
  std::erase_if(entries_, [](const auto& entry) { return entry.second->call->ready(); });
  const auto waiting = entries_;
  lock.unlock();
  for (const auto& [number, entry] : waiting) this->send(*entry);
}

void Caller::take(Frame answer) {
  std::shared_ptr<Entry> entry;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(answer.call);
    if (found == entries_.end()) return;
    entry = found->second;
    if (answer.kind != Frame::Kind::kNotice) entries_.erase(found);
  }
  entry->call->take(std::move(answer));
}

void Caller::lose(const std::string& cause) {
  decltype(entries_) entries;
  {
    const std::scoped_lock lock(mutex_);
    lost_ = true;
    entries.swap(entries_);
  }
  for (const auto& [number, entry] : entries) entry->call->fail<PeerError>("was cut off: " + cause);
}

std::vector<std::shared_ptr<OutgoingCall>> Caller::unanswered() {
  std::vector<std::shared_ptr<OutgoingCall>> calls;
  const std::scoped_lock lock(mutex_);
  for (const auto& [number, entry] : entries_) calls.push_back(entry->call);
  return calls;
}

void Caller::send(Entry& entry) {
  entry.request.patience = entry.call->deadline().remaining();
  entry.sending = send_(std::exchange(entry.request, {}));
}

}  // namespace rankmesh::detail
