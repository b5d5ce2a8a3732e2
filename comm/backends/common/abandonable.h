#pragma once

#include <atomic>
#include <future>
#include <memory>

#include "rankmesh/control/failure.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

/// Runs a `step` that may block on a peer and that nothing can interrupt, and returns its result or
/// throws its exception. The step runs on a thread of its own, so that the caller can give up: this
/// throws AbortedError once `aborted` is set, and TimeoutError at the deadline. The thread then has
/// `grace` to end before it is left behind, so the step must own everything that it uses.
template <typename Step>
auto run_abandonable(Step step, const std::atomic<bool>& aborted, const Deadline& deadline,
                     Duration grace) {
  constexpr Duration kPollInterval(10);
  const auto task = std::make_shared<std::packaged_task<decltype(step())()>>(std::move(step));
  auto result = task->get_future();
  Thread thread("rankmesh-dial", [task](const std::stop_token& /*stop*/) { (*task)(); });
  while (result.wait_for(kPollInterval) != std::future_status::ready) {
    if (!aborted && !deadline.expired()) continue;
    const bool was_aborted = aborted;
    thread.stop(grace);
    if (was_aborted) throw AbortedError("aborted");
    throw timeout_error(deadline);
  }
  return result.get();
}

}  // namespace rankmesh::detail
