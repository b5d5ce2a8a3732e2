#pragma once

#include <functional>
#include <vector>

#include "rankmesh/control/thread.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// Runs what the program has attached to finished calls, such as DDP's hooks.
///
/// A group's callbacks should run in the order of its calls, so that the calls which they start
/// have one order on all members. But one may wait for a later call. So it has a thread of its own,
/// and holds up the group only until it starts or waits for a call, or for a second.
class Callbacks {
 public:
  /// From the group's queue. Returns when that may go on.
  void run(std::vector<std::function<void()>> callbacks);
  /// The calling thread has put a call in a queue, or is about to wait for one.
  static void note_call();
  void stop() { threads_.stop(); }

 private:
  SignalMask programs_signals_;
  WorkQueue threads_{"rankmesh-then", SIZE_MAX};
};

}  // namespace rankmesh::detail
