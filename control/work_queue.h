#pragma once

#include <functional>
#include <memory>

namespace rankmesh::detail {

/// Starts jobs in order, up to `width` at a time. It has threads only while there is work, and for
/// a moment after. What a job throws is reported. Thread-safe.
class WorkQueue {
 public:
  explicit WorkQueue(const char* name, std::size_t width = 1);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue() { stop(); }

  /// After stop(), the job is dropped.
  void post(std::function<void()> job);
  /// Runs `job` on the calling thread if nothing is ahead of it, and otherwise posts it.
  void run_or_post(std::function<void()> job);
  [[nodiscard]] bool idle() const;
  /// Waits for every job so far, and lets the threads go.
  void drain();
  /// Runs what is queued. Jobs that take longer than Thread::kJoinTimeout are left behind.
  void stop();

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace rankmesh::detail
