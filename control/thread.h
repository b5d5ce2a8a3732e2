#pragma once

#include <signal.h>

#include <functional>
#include <future>
#include <stop_token>
#include <string>
#include <thread>

#include "rankmesh/topology/duration.h"

namespace rankmesh::detail {

/// A library thread. A frozen peer can block a call into libtorch for ever, so a thread that does
/// not end in time is left behind; its body must own everything that it uses.
class Thread {
 public:
  static constexpr Duration kJoinTimeout = std::chrono::seconds(1);

  Thread() = default;
  /// The thread, and any that it starts, takes no signals. What `body` throws is reported.
  Thread(const char* name, std::function<void(const std::stop_token&)> body);
  Thread(Thread&&) = default;
  Thread& operator=(Thread&& other) noexcept;
  ~Thread() { stop(); }

  [[nodiscard]] bool ended() const {
    return ended_.wait_for(Duration(0)) == std::future_status::ready;
  }
  void request_stop() { thread_.request_stop(); }
  /// Asks the body to stop and joins it. Returns false if it had to be left behind.
  bool stop(Duration timeout = kJoinTimeout);

 private:
  std::future<void> ended_;
  std::jthread thread_;
};

/// Runs `job`, and reports what it throws. Returns that text, which is empty after a success.
std::string run_reporting(const std::function<void()>& job);

/// Returns false if it was cut short by `stop`.
bool sleep_for(std::chrono::nanoseconds duration, const std::stop_token& stop);

/// That of the thread which makes it. A library thread adopts it before it runs the program's own
/// code, since the processes that this starts would inherit the library's.
class SignalMask {
 public:
  SignalMask() { pthread_sigmask(SIG_SETMASK, nullptr, &mask_); }
  void adopt() const { pthread_sigmask(SIG_SETMASK, &mask_, nullptr); }

 private:
  sigset_t mask_{};
};

/// While it lives, a write by this thread to a dead peer fails instead of ending the process.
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
