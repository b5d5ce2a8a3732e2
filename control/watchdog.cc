#include "rankmesh/control/watchdog.h"

#include <condition_variable>
#include <list>
#include <utility>

namespace rankmesh::detail {

struct Watchdog::Checks {
  std::mutex mutex;
  std::condition_variable_any some_added;
  std::list<Check> added;

  void run(const std::stop_token& stop) {
    constexpr Duration kPeriod(100);
    std::list<Check> active;
    for (bool stopping = false; !stopping;) {
      stopping = !sleep_for(kPeriod, stop);
      {
        std::unique_lock lock(mutex);
        if (active.empty()) some_added.wait(lock, stop, [&] { return !added.empty(); });
        active.splice(active.end(), added);
      }
      active.remove_if([](const Check& check) {
        bool again = false;
        run_reporting([&] { again = check(); });
        return !again;
      });
    }
  }
};

Watchdog::Watchdog() : checks_(std::make_shared<Checks>()) {}

void Watchdog::watch(Check check) {
  std::call_once(started_, [&] {
    thread_ = Thread("rankmesh-watch",
                     [checks = checks_](const std::stop_token& stop) { checks->run(stop); });
  });
  const std::scoped_lock lock(checks_->mutex);
  checks_->added.push_back(std::move(check));
  checks_->some_added.notify_one();
}

void Watchdog::stop() {
  thread_.stop();
  const std::scoped_lock lock(checks_->mutex);
  checks_->added.clear();
}

}  // namespace rankmesh::detail
