#include "rankmesh/control/work_queue.h"

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <utility>

#include "rankmesh/control/deadline.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

struct WorkQueue::State : std::enable_shared_from_this<State> {
  using Lock = std::unique_lock<std::mutex>;

  const char* name = nullptr;
  std::size_t width = 0;
  std::mutex mutex;
  std::condition_variable_any runnable;
  std::condition_variable emptied;
  std::deque<std::function<void()>> queue;
  std::list<Thread> threads;
  std::size_t running = 0;  // Counts the jobs that are running.
  std::size_t spare = 0;    // Counts the threads that have no job.
  bool stopped = false;

  [[nodiscard]] bool idle() const { return running == 0 && queue.empty(); }

  void run(Lock& lock, std::function<void()> job) {
    ++running;
    lock.unlock();
    run_reporting(std::exchange(job, nullptr));
    lock.lock();
    --running;
    if (idle()) emptied.notify_all();
  }

  void work(const std::stop_token& stop) {
    // Long enough that a training loop's asynchronous calls reuse one thread.
    constexpr Duration kLinger = std::chrono::seconds(2);
    const auto can_start = [&] { return running < width && !queue.empty(); };
    Lock lock(mutex);
    for (; runnable.wait_for(lock, stop, kLinger, can_start); ++spare) {
      std::function<void()> job = std::move(queue.front());
      queue.pop_front();
      --spare;
      run(lock, std::move(job));
    }
    --spare;
  }

  void add_thread_for(std::size_t jobs) {
    if (std::min(jobs, width - running) <= spare) return;
    threads.remove_if(std::mem_fn(&Thread::ended));
    threads.emplace_back(name, std::bind_front(&State::work, shared_from_this()));
    ++spare;
  }

  void end_threads(Lock& lock) {
    std::list<Thread> leaving = std::exchange(threads, {});
    lock.unlock();
    for (Thread& thread : leaving) thread.request_stop();
    for (const Deadline limit(Thread::kJoinTimeout); Thread& thread : leaving)
      thread.stop(limit.remaining());
  }
};

WorkQueue::WorkQueue(const char* name, std::size_t width) : state_(std::make_shared<State>()) {
  state_->name = name;
  state_->width = width;
}

void WorkQueue::post(std::function<void()> job) {
  State::Lock lock(state_->mutex);
  if (state_->stopped) return;
  state_->add_thread_for(state_->queue.size() + 1);
  state_->queue.push_back(std::move(job));
  lock.unlock();
  state_->runnable.notify_one();
}

void WorkQueue::run_or_post(std::function<void()> job) {
  State::Lock lock(state_->mutex);
  if (state_->idle()) {
    state_->run(lock, std::move(job));
  } else {
    state_->queue.push_back(std::move(job));
  }
  state_->add_thread_for(state_->queue.size());
  if (!state_->queue.empty()) state_->runnable.notify_one();
}

bool WorkQueue::idle() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->idle();
}

void WorkQueue::drain() {
  State::Lock lock(state_->mutex);
  state_->emptied.wait(lock, [&] { return state_->idle(); });
  state_->end_threads(lock);
}

void WorkQueue::stop() {
  State::Lock lock(state_->mutex);
  state_->stopped = true;
  state_->end_threads(lock);
}

}  // namespace rankmesh::detail
