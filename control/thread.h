#pragma once

#include <signal.h>

#include <functional>
#include <future>
#include <stop_token>
#include <string>
#include <thread>

#include "rankmesh/topology/duration.h"

namespace rankmesh::detail {

/// A background thread of the library. A frozen peer can block a call into libtorch for ever, so a
/// thread that does not stop in time is detached. Its body must therefore own everything that it
/// uses.
class Thread {
 public:
  static constexpr Duration kJoinTimeout = std::chrono::seconds(1);

  Thread() = default;
  /// Starts the thread. It blocks asynchronous signals, and so does any thread that it starts. An
  /// exception from `body` is printed.
  Thread(const char* name, std::function<void(const std::stop_token&)> body);
  Thread(Thread&&) = default;
  Thread& operator=(Thread&& other) noexcept;
  ~Thread() { stop(); }

  [[nodiscard]] bool ended() const {
    return ended_.wait_for(Duration(0)) == std::future_status::ready;
  }
  void request_stop() { thread_.request_stop(); }
  /// Asks the body to stop, and joins the thread. If that takes longer than `timeout`, it detaches
  /// the thread and returns false.
  bool stop(Duration timeout = kJoinTimeout);

 private:
  std::future<void> ended_;
  std::jthread thread_;
};

/// Runs `job`. If that throws, it prints the error and returns its text. Otherwise it returns an
/// empty string.
std::string run_reporting(const std::function<void()>& job);

/// Sleeps for `duration`. Returns false if `stop` was requested, which ends the sleep early.
bool sleep_for(std::chrono::nanoseconds duration, const std::stop_token& stop);

/// Saves the signal mask of the thread that constructs it. A library thread adopts such a mask
/// before it runs the program's own code. Otherwise any process which that code starts would
/// inherit a mask that blocks all signals.
class SignalMask {
 public:
  SignalMask() { pthread_sigmask(SIG_SETMASK, nullptr, &mask_); }
  void adopt() const { pthread_sigmask(SIG_SETMASK, &mask_, nullptr); }

 private:
  sigset_t mask_{};
};

/// While this object lives, a write by this thread to a dead peer fails instead of ending the
/// process with SIGPIPE.
class SigpipeGuard {
 public:
  SigpipeGuard();
  SigpipeGuard(const SigpipeGuard&) = delete;
  SigpipeGuard& operator=(const SigpipeGuard&) = delete;
  ~SigpipeGuard();

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

}  // namespace rankmesh::detail
