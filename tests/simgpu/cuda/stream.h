#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <utility>

namespace simgpu {

using Clock = std::chrono::steady_clock;
using Step = std::function<void()>;

/// A point in a stream's work.
class Marker {
 public:
  void reach() {
    time_ = Clock::now();
    reached_ = true;
    reached_.notify_all();
  }
  void wait() const { reached_.wait(false); }
  [[nodiscard]] bool reached() const { return reached_; }
  [[nodiscard]] Clock::time_point time() const { return time_; }

 private:
  std::atomic<bool> reached_ = false;
  Clock::time_point time_;
};

/// Runs steps in order, on a thread that exists only while there are some. Whenever it has been
/// idle, it draws anew how far it lags behind the host, from $SIMGPU_SEED. It is never destroyed.
class Stream {
 public:
  Stream(int device, int priority);

  void enqueue(Step step) { push(std::move(step), nullptr); }
  /// Enqueues a wait that occupies a hardware queue, and not a kernel. With
  /// CUDA_DEVICE_MAX_CONNECTIONS=1 all streams share one queue, so it then holds up what is
  /// enqueued later on any stream of the device.
  void enqueue_in_hardware_queue(Step wait);
  /// Reached once all that has been enqueued so far has run.
  std::shared_ptr<const Marker> mark();
  [[nodiscard]] bool idle();

  const int device;
  const int priority;

 private:
  struct Queued {
    Step step;
    Clock::time_point due;
  };

  void push(Step step, std::shared_ptr<const Marker> end);
  void work();

  std::mutex mutex_;
  std::condition_variable some_queued_;
  std::deque<Queued> queue_;           // the front one is running
  std::shared_ptr<const Marker> end_;  // if nothing has been enqueued behind it
  bool has_thread_ = false;
  std::mt19937 random_;
  std::chrono::microseconds lag_{0};
};

}  // namespace simgpu
