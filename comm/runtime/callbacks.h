#pragma once

#include <functional>
#include <vector>

#include "rankmesh/control/thread.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// Runs what the program has attached to finished calls, such as DDP's hooks.
///
/// A group's callbacks should run in the order of its calls, so that any calls which they start
/// have the same order on all members. But a callback may wait for a later call, which would
/// deadlock if it ran on the group's queue. So it runs on a thread of its own, and the queue pauses
/// only until the callback returns, starts a call or waits for one, and for at most a second.
class Callbacks {
 public:
  /// The group's queue calls this, and may go on when it returns.
  void run(std::vector<std::function<void()>> callbacks);
  /// Tells that the calling thread has queued a call, or is about to wait for one. If that thread
  /// is running a callback, the queue that has paused for it goes on.
  static void note_call();
  void stop() { threads_.stop(); }

 private:
  SignalMask programs_signals_;
  WorkQueue threads_{"rankmesh-then", SIZE_MAX};
};

}  // namespace rankmesh::detail
