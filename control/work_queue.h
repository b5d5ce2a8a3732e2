#pragma once

#include <functional>
#include <memory>

namespace rankmesh::detail {

/// Runs jobs in the background. It starts them in order, and runs up to `width` at a time. Its
/// threads exist only while there is work, and for two seconds afterwards. An exception from a job
/// is printed. Any thread may call its methods.
class WorkQueue {
 public:
  explicit WorkQueue(const char* name, std::size_t width = 1);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue() { stop(); }

  /// Queues `job`. After stop(), the job is dropped instead.
  void post(std::function<void()> job);
  /// Runs `job` on the calling thread if nothing is ahead of it, and otherwise posts it.
  void run_or_post(std::function<void()> job);
  [[nodiscard]] bool idle() const;
  /// Waits until no job is queued or running, and then ends the threads.
  void drain();
  /// Runs the jobs that are queued, and accepts no more. If they take longer than
  /// Thread::kJoinTimeout, their threads are detached.
  void stop();

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace rankmesh::detail
