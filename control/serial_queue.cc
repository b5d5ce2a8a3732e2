#include "rankmesh/control/serial_queue.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace rankmesh::detail {
namespace {

/// Long enough that a training loop's asynchronous calls reuse one thread.
constexpr Duration kLinger = std::chrono::seconds(2);

}  // namespace

struct SerialQueue::State {
  std::mutex mutex;
  std::condition_variable_any runnable;
  std::condition_variable idle;
  std::deque<std::function<void()>> queue;
  bool busy = false;
  bool has_thread = false;

  void run(std::unique_lock<std::mutex>& lock, std::function<void()> job) {
    busy = true;
    lock.unlock();
    run_reporting(std::exchange(job, nullptr));
    lock.lock();
    busy = false;
    if (queue.empty()) idle.notify_all();
  }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (runnable.wait_for(lock, stop, kLinger, [&] { return !busy && !queue.empty(); })) {
      std::function<void()> job = std::move(queue.front());
      queue.pop_front();
      run(lock, std::move(job));
    }
    has_thread = false;
  }
};

SerialQueue::SerialQueue(const char* name) : name_(name), state_(std::make_shared<State>()) {}

SerialQueue::~SerialQueue() = default;

void SerialQueue::post(std::function<void()> job) {
  const std::scoped_lock lock(state_->mutex);
  state_->queue.push_back(std::move(job));
  wake();
}

void SerialQueue::run_or_post(std::function<void()> job) {
  std::unique_lock lock(state_->mutex);
  if (state_->busy || !state_->queue.empty()) {
    state_->queue.push_back(std::move(job));
  } else {
    state_->run(lock, std::move(job));
  }
  wake();
}

bool SerialQueue::idle() const {
  const std::scoped_lock lock(state_->mutex);
  return !state_->busy && state_->queue.empty();
}

void SerialQueue::drain() {
  Thread leaving;
  std::unique_lock lock(state_->mutex);
  state_->idle.wait(lock, [&] { return !state_->busy && state_->queue.empty(); });
  leaving = std::move(thread_);
}

void SerialQueue::wake() {
  if (state_->busy || state_->queue.empty()) return;
  if (state_->has_thread) return state_->runnable.notify_one();
  thread_ = Thread(name_, [state = state_](const std::stop_token& stop) { state->serve(stop); });
  state_->has_thread = true;
}

}  // namespace rankmesh::detail
