#include "rankmesh/comm/control/watchdog.h"

#include <condition_variable>
#include <list>
#include <mutex>
#include <utility>

namespace rankmesh::detail {

struct Watchdog::Patrols {
  std::mutex mutex;
  std::condition_variable_any some_added;
  std::list<Patrol> added;

  void run(const std::stop_token& stop) {
    constexpr Duration kPeriod(100);
    std::list<Patrol> active;
    for (bool stopping = false; !stopping;) {
      stopping = !sleep_for(kPeriod, stop);
      {
        std::unique_lock lock(mutex);
        if (active.empty()) some_added.wait(lock, stop, [&] { return !added.empty(); });
        active.splice(active.end(), added);
      }
      active.remove_if([](const Patrol& patrol) { return !patrol(); });
    }
  }
};

Watchdog::Watchdog() : patrols_(std::make_shared<Patrols>()) {}

void Watchdog::watch(Patrol patrol) {
  std::call_once(started_, [&] {
    thread_ = Thread("rankmesh-watch",
                     [patrols = patrols_](const std::stop_token& stop) { patrols->run(stop); });
  });
  const std::scoped_lock lock(patrols_->mutex);
  patrols_->added.push_back(std::move(patrol));
  patrols_->some_added.notify_one();
}

void Watchdog::stop() {
  thread_.stop();
  const std::scoped_lock lock(patrols_->mutex);
  patrols_->added.clear();
}

}  // namespace rankmesh::detail
