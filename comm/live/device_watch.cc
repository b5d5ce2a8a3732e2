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

std::shared_ptr<Work> DeviceWatch::launch(std::string_view operation, const Deadline& deadline,
                                          const std::function<std::unique_ptr<Work>()>& start) {
  std::list<Entry>::iterator entry;
  {
    const std::scoped_lock lock(mutex_);
    entry = entries_.insert(entries_.end(), {operation, deadline, nullptr});
    if (!std::exchange(patrolled_, true))
      channels_->job().watchdog.watch([self = shared_from_this()] { return self->patrol(); });
  }
  std::shared_ptr<Work> work;
  const auto settle = c10::make_scope_exit([&] {
    const std::scoped_lock lock(mutex_);
    work ? void(entry->work = work) : void(entries_.erase(entry));
  });
  work = start();
  return work;
}

std::function<bool()> DeviceWatch::fence() {
  std::vector<std::shared_ptr<Work>> works;
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.work) works.push_back(entry.work);
  }
  return [works = std::move(works)] { return std::ranges::all_of(works, &Work::done); };
}

void DeviceWatch::block_until(const std::function<bool()>& done, const Deadline& deadline) const {
  constexpr int kShare = 16;
  const auto start = Deadline::Clock::now();
  while (!done() && !channels_->failed()) {
    if (deadline.expired())
      throw TimeoutError("timed out on the GPU after " + format_duration(deadline.timeout()));
    std::this_thread::sleep_for(
        std::min<std::chrono::nanoseconds>((Deadline::Clock::now() - start) / kShare, 10ms));
  }
  // Aborted work counts as done, too.
  if (channels_->failed()) throw AbortedError("aborted");
}

bool DeviceWatch::patrol() {
  // A caller that blocks on the work gets to report it first.
  constexpr Duration kHeadStart = 200ms;
  const c10::DeviceGuard on_device(channels_->group().device);
  std::optional<Entry> late;
  {
    const std::scoped_lock lock(mutex_);
    entries_.remove_if([](const Entry& entry) { return entry.work && entry.work->done(); });
    patrolled_ = !entries_.empty();
    if (!patrolled_) return false;
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.deadline.at() + kHeadStart < Deadline::Clock::now();
    });
    if (found == entries_.end()) return true;
    late = *found;
  }
  const bool first = !channels_->failed();
  const std::string message = channels_->fail_unobserved(
      late->operation,
      TimeoutError("timed out on the GPU after " + format_duration(late->deadline.timeout())));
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
