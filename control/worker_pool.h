#pragma once

#include <functional>
#include <memory>

namespace rankmesh::detail {

/// Runs each job at once, on an idle thread or a new one, so jobs may wait for one another. A
/// thread that stays idle ends. What a job throws is reported. Thread-safe.
class WorkerPool {
 public:
  explicit WorkerPool(const char* name);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool() { stop(); }

  /// After stop(), the job is dropped.
  void post(std::function<void()> job);
  /// Jobs that are still running after Thread::kPatience are left behind.
  void stop();

 private:
  struct State;

  const char* name_;
  std::shared_ptr<State> state_;
};

}  // namespace rankmesh::detail
