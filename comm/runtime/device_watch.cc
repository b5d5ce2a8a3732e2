#include "rankmesh/comm/runtime/device_watch.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

/// Sleeps for a share of the time waited so far, which bounds the delay that polling adds.
void pause_since(Deadline::Clock::time_point start) {
  constexpr int kShare = 16;
  std::this_thread::sleep_for(
      std::min<std::chrono::nanoseconds>((Deadline::Clock::now() - start) / kShare, 10ms));
}

TimeoutError timeout_on_device(const Deadline& deadline) {
  return TimeoutError("timed out on the GPU after " + format_duration(deadline.timeout()));
}

}  // namespace

std::shared_ptr<Work> DeviceWatch::launch(Records records, std::shared_ptr<void> in_use,
                                          const std::function<std::unique_ptr<Work>()>& start) {
  std::list<Entry> spent;
  std::list<Entry>::iterator entry;
  {
    const std::scoped_lock lock(mutex_);
    spent.swap(spent_);
    for (const auto& record : records) ++open_[record.get()].works;
    entry = entries_.insert(entries_.end(), {std::move(records), std::move(in_use)});
    if (!std::exchange(watched_, true))
      channels_->job().watchdog->watch([self = shared_from_this()] { return self->check(); });
  }
  std::shared_ptr<Work> work;
  const auto settle = c10::make_scope_exit([&] {
    const std::scoped_lock lock(mutex_);
    work ? void(entry->work = work) : spent.splice(spent.end(), entries_, entry);
  });
  work = start();
  return work;
}

void DeviceWatch::close_when_done(const std::shared_ptr<Record>& record, bool failed) {
  const std::scoped_lock lock(mutex_);
  Open& open = open_[record.get()];
  open.launching = false;
  if (!failed && open.works > 0) return;
  open_.erase(record.get());
  record->close(failed);
}

void DeviceWatch::sweep() try {
  std::unique_lock lock(mutex_);
  if (entries_.empty()) return;
  const c10::DeviceGuard on_device(channels_->group().device);
  std::list<Entry> over;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    // Work that broke counts as done, but its kernel spins until it is aborted.
    if (!entry->work || !entry->work->done() ||
        (entry->work->error() && !channels_->device_aborted()))
      continue;
    finish(*entry);
    over.splice(over.end(), entries_, entry);
  }
  lock.unlock();
  // On a communicator that has failed, libtorch would log that for each of them.
  const bool is_lost = !over.empty() && lost_peer();
  for (const Entry& entry : over) {
    if (!is_lost && !channels_->device_aborted()) entry.work->retire();
  }
  over.remove_if([](const Entry& entry) { return !entry.in_use; });
  lock.lock();
  spent_.splice(spent_.end(), over);
} catch (const c10::Error& error) {
  abandon_all(error);
}

/// The device itself has failed, or the process is exiting.
void DeviceWatch::abandon_all(const std::exception& cause) {
  Records calls;
  {
    const std::scoped_lock lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (!entry->work) continue;
      calls.insert(calls.end(), entry->records.begin(), entry->records.end());
      spent_.splice(spent_.end(), entries_, entry);
    }
  }
  for (const auto& call : calls) channels_->fail_unobserved(*call, cause);
}

void DeviceWatch::free_spent() {
  sweep();
  std::list<Entry> spent;
  const std::scoped_lock lock(mutex_);
  spent.swap(spent_);
}

bool DeviceWatch::idle() {
  sweep();
  const std::scoped_lock lock(mutex_);
  return entries_.empty();
}

void DeviceWatch::drain() {
  for (const auto start = Deadline::Clock::now(); !idle() && !channels_->job().failed;)
    pause_since(start);
}

void DeviceWatch::finish(const Entry& entry) {
  const bool failed = channels_->failed();
  for (const auto& record : entry.records) {
    const auto open = open_.find(record.get());
    if (open == open_.end()) continue;
    if (const auto time = record->timed && !failed ? entry.work->duration() : std::nullopt)
      record->add_device_time(*time);
    if (--open->second.works > 0 || open->second.launching) continue;
    open_.erase(open);
    record->close(failed);
  }
}

std::optional<std::string> DeviceWatch::lost_peer(const Works* among) {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (among != nullptr && std::ranges::count(*among, entry.work) == 0) continue;
    if (const auto error = entry.work ? entry.work->error() : std::nullopt) return error;
  }
  return std::nullopt;
}

void DeviceWatch::block_until(const std::function<bool()>& done, const Works& works,
                              const Deadline& deadline) {
  for (const auto start = Deadline::Clock::now(); !done() && !channels_->failed();) {
    if (deadline.expired()) throw timeout_on_device(deadline);
    pause_since(start);
  }
  // Work that was aborted or broke counts as done, too.
  if (channels_->failed()) throw AbortedError("aborted");
  if (const auto cause = lost_peer(&works)) throw PeerError(*cause);
}

bool DeviceWatch::check() try {
  sweep();
  {
    const std::scoped_lock lock(mutex_);
    watched_ = !entries_.empty();
    if (!watched_) return false;
  }
  if (channels_->device_aborted()) return true;
  if (!give_up_at_) fail_if_stuck();
  // A launch may be blocked behind the failure. Its caller is thrown that as soon as it returns.
  if (channels_->failed() && launching()) channels_->abort();
  if (give_up_at_ && give_up_at_->expired()) {
    give_up_at_ = Deadline::never();
    channels_->give_up();
  }
  return true;
} catch (const std::exception& error) {
  report_error("cannot watch the GPU work of " + channels_->group().name + ": " + error.what());
  abandon_all(error);
  return true;
}

void DeviceWatch::fail_if_stuck() {
  // A caller that blocks on the work gets to report it first.
  constexpr Duration kHeadStart = 200ms;
  const std::optional<std::string> lost = lost_peer();
  std::shared_ptr<Record> call;
  {
    const std::scoped_lock lock(mutex_);
    const auto late = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return lost || entry.records[0]->deadline.at() + kHeadStart < Deadline::Clock::now();
    });
    if (late == entries_.end()) return;
    call = late->records[0];
  }
  const std::string message =
      lost ? channels_->fail_unobserved(*call, PeerError(*lost))
           : channels_->fail_unobserved(*call, timeout_on_device(call->deadline));
  give_up_at_.emplace(kTimeToNotice);
  if (!launching() && !channels_->device_aborted())
    report_error(message + "\nThe group's next call throws this.");
}

bool DeviceWatch::launching() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(entries_, [](const Entry& entry) { return !entry.work; });
}

}  // namespace rankmesh::detail
