#include "rankmesh/control/worker_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <utility>

#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

struct WorkerPool::State {
  struct Worker {
    Thread thread;
    bool ended = false;
  };

  std::mutex mutex;
  std::condition_variable runnable;
  std::deque<std::function<void()>> queue;
  std::list<Worker> workers;
  std::size_t idle = 0;
  bool stopped = false;

  void work(Worker* self) {
    constexpr Duration kLinger = std::chrono::seconds(2);
    std::unique_lock lock(mutex);
    while (runnable.wait_for(lock, kLinger, [&] { return stopped || !queue.empty(); }) &&
           !queue.empty()) {
      std::function<void()> job = std::move(queue.front());
      queue.pop_front();
      --idle;
      lock.unlock();
      run_reporting(std::exchange(job, nullptr));
      lock.lock();
      ++idle;
    }
    --idle;
    if (!stopped) self->ended = true;
  }
};

WorkerPool::WorkerPool(const char* name) : name_(name), state_(std::make_shared<State>()) {}

void WorkerPool::post(std::function<void()> job) {
  {
    const std::scoped_lock lock(state_->mutex);
    if (state_->stopped) return;
    if (state_->queue.size() >= state_->idle) {
      state_->workers.remove_if([](const State::Worker& worker) { return worker.ended; });
      State::Worker* worker = &state_->workers.emplace_back();
      worker->thread =
          Thread(name_, [state = state_, worker](const std::stop_token&) { state->work(worker); });
      ++state_->idle;
    }
    state_->queue.push_back(std::move(job));
  }
  state_->runnable.notify_one();
}

void WorkerPool::stop() {
  std::list<State::Worker> workers;
  {
    const std::scoped_lock lock(state_->mutex);
    state_->stopped = true;
    workers.swap(state_->workers);
  }
  state_->runnable.notify_all();
  const auto limit = std::chrono::steady_clock::now() + Thread::kPatience;
  for (State::Worker& worker : workers)
    worker.thread.stop(std::chrono::ceil<Duration>(limit - std::chrono::steady_clock::now()));
}

}  // namespace rankmesh::detail
