#pragma once

#include <functional>
#include <memory>

#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

/// Runs jobs one at a time, in order. It has a thread only while there is work, and for a moment
/// after. What a job throws is reported. Thread-safe.
class SerialQueue {
 public:
  explicit SerialQueue(const char* name);
  SerialQueue(const SerialQueue&) = delete;
  SerialQueue& operator=(const SerialQueue&) = delete;
  /// Runs what is queued; a job that blocks for longer than Thread::kPatience is left behind.
  ~SerialQueue();

  void post(std::function<void()> job);
  /// Runs `job` on the calling thread if nothing is ahead of it, and otherwise posts it.
  void run_or_post(std::function<void()> job);
  [[nodiscard]] bool idle() const;
  /// Waits for every job so far, and lets the thread go.
  void drain();

 private:
  struct State;

  void wake();

  const char* name_;
  std::shared_ptr<State> state_;
  Thread thread_;  // guarded by the state's mutex
};

}  // namespace rankmesh::detail
