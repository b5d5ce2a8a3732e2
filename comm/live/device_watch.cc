#include "rankmesh/comm/live/device_watch.h"

#include <algorithm>
#include <cstdio>
#include <thread>
#include <utility>
#include <vector>

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {

using namespace std::chrono_literals;

std::shared_ptr<Work> DeviceWatch::launch(const Tickets& tickets,
                                          const std::function<std::unique_ptr<Work>()>& start) {
  std::list<Entry>::iterator entry;
  {
    const std::scoped_lock lock(mutex_);
    entry = entries_.insert(entries_.end(), {tickets, nullptr});
    for (const auto& ticket : tickets) ++open_[ticket.get()].works;
    if (!std::exchange(patrolled_, true))
      channels_->job().watchdog->watch([self = shared_from_this()] { return self->patrol(); });
  }
  std::shared_ptr<Work> work;
  const auto settle = c10::make_scope_exit([&] {
    const std::scoped_lock lock(mutex_);
    work ? void(entry->work = work) : void(entries_.erase(entry));
  });
  work = start();
  return work;
}

void DeviceWatch::close_when_done(const std::shared_ptr<Ticket>& ticket, bool failed) {
  const std::scoped_lock lock(mutex_);
  Open& open = open_[ticket.get()];
  open.launching = false;
  if (!failed && open.works > 0) return;
  open_.erase(ticket.get());
  ticket->close(failed);
}

void DeviceWatch::sweep() {
  const std::scoped_lock lock(mutex_);
  if (entries_.empty()) return;
  const c10::DeviceGuard on_device(channels_->group().device);
  entries_.remove_if([&](const Entry& entry) {
    // Work that broke stays until it has failed the group.
    const bool over =
        entry.work && entry.work->done() && (channels_->failed() || !entry.work->error());
    if (over) finish(entry);
    return over;
  });
}

void DeviceWatch::finish(const Entry& entry) {
  const bool failed = channels_->failed();
  for (const auto& ticket : entry.tickets) {
    const auto open = open_.find(ticket.get());
    if (open == open_.end()) continue;
    if (const auto time = ticket->timed() && !failed ? entry.work->duration() : std::nullopt)
      ticket->add_device_time(*time);
    if (--open->second.works > 0 || open->second.launching) continue;
    open_.erase(open);
    ticket->close(failed);
  }
}

std::optional<std::string> DeviceWatch::lost_peer() {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (const auto error = entry.work ? entry.work->error() : std::nullopt)
      return "lost a peer on the GPU: " + *error;
  }
  return std::nullopt;
}

std::function<bool()> DeviceWatch::fence() {
  std::vector<std::shared_ptr<Work>> works;
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.work) works.push_back(entry.work);
  }
  return [works = std::move(works)] { return std::ranges::all_of(works, &Work::done); };
}

void DeviceWatch::block_until(const std::function<bool()>& done, const Deadline& deadline) {
  constexpr int kShare = 16;
  const auto start = Deadline::Clock::now();
  while (!done() && !channels_->failed()) {
    if (deadline.expired())
      throw TimeoutError("timed out on the GPU after " + format_duration(deadline.timeout()));
    std::this_thread::sleep_for(
        std::min<std::chrono::nanoseconds>((Deadline::Clock::now() - start) / kShare, 10ms));
  }
  // Work that was aborted or broke counts as done, too.
  if (channels_->failed()) throw AbortedError("aborted");
  if (const auto cause = lost_peer()) throw PeerError(*cause);
}

bool DeviceWatch::patrol() {
  // A caller that blocks on the work gets to report it first.
  constexpr Duration kHeadStart = 200ms;
  sweep();
  const std::optional<std::string> lost = lost_peer();
  std::optional<Entry> late;
  {
    const std::scoped_lock lock(mutex_);
    patrolled_ = !entries_.empty();
    if (!patrolled_) return false;
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return lost || entry.tickets[0]->deadline().at() + kHeadStart < Deadline::Clock::now();
    });
    if (found == entries_.end()) return true;
    late = *found;
  }
  const Ticket& call = *late->tickets[0];
  const bool first = !channels_->failed();
  const std::string message =
      lost ? channels_->fail_unobserved(call, PeerError(*lost))
           : channels_->fail_unobserved(call,
                                        TimeoutError("timed out on the GPU after " +
                                                     format_duration(call.deadline().timeout())));
  if (!late->work) {
    channels_->abort();
  } else if (first) {
    fmt::print(stderr,
               "rankmesh: {}\nThe group's next call throws this. If none comes, libtorch's "
               "watchdog ends the process.\n",
               message);
  }
  return true;
}

}  // namespace rankmesh::detail
