#include "rankmesh/control/thread.h"

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "rankmesh/control/failure.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {

Thread::Thread(const char* name, std::function<void(const std::stop_token&)> body) {
  std::promise<void> ending;
  ended_ = ending.get_future();
  thread_ = std::jthread([name, body = std::move(body),
                          ending = std::move(ending)](const std::stop_token& stop) mutable {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    // The body is destroyed before the thread counts as ended, because destroying what it owns may
    // block.
    run_reporting([&] { std::exchange(body, nullptr)(stop); });
    ending.set_value();
  });
}

Thread& Thread::operator=(Thread&& other) noexcept {
  stop();
  ended_ = std::move(other.ended_);
  thread_ = std::move(other.thread_);
  return *this;
}

bool Thread::stop(Duration timeout) {
  if (!thread_.joinable()) return true;
  thread_.request_stop();
  const bool ended = thread_.get_id() != std::this_thread::get_id() &&
                     ended_.wait_for(timeout) == std::future_status::ready;
  if (ended) {
    thread_.join();
  } else {
    thread_.detach();
  }
  return ended;
}

std::string run_reporting(const std::function<void()>& job) try {
  job();
  return "";
} catch (const std::exception& error) {
  std::string message = "a background thread failed: " + cause_of(error);
  report_error(message);
  return message;
}

bool sleep_for(std::chrono::nanoseconds duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

SigpipeGuard::SigpipeGuard() {
  sigemptyset(&sigpipe_);
  sigaddset(&sigpipe_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
}

SigpipeGuard::~SigpipeGuard() {
  if (sigismember(&before_, SIGPIPE) == 1) return;
  const timespec no_wait{};
  sigtimedwait(&sigpipe_, nullptr, &no_wait);
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

}  // namespace rankmesh::detail
