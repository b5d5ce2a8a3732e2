#include "rankmesh/python/native/blocking.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include <ctime>
#include <mutex>
#include <vector>

namespace rankmesh::python {

/// Turns Ctrl-C into an abort of the groups on which the main thread is blocked. Python acts on a
/// signal only between two bytecodes of the main thread, so it cannot interrupt our calls. We
/// therefore install a handler that calls Python's, and then wakes a thread which aborts the
/// groups.
class InterruptWatch {
 public:
  static InterruptWatch& instance() {
    static auto* watch = new InterruptWatch();
    return *watch;
  }

  /// Installs our handler if need be, and returns whether Ctrl-C would interrupt a call on this
  /// thread. Call it before every call, since the program may have used signal.signal() in between.
  bool arm(bool on_gpu) {
    if (PyThread_get_thread_ident() != main_thread_) return false;
    if (!std::exchange(has_thread_, true)) start_thread();
    // Checking the handler takes a system call, which costs a tenth of a GPU launch. So launches
    // within one tick of the kernel's coarse clock reuse the answer.
    timespec now{};
    if (on_gpu) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (on_gpu && now.tv_sec == asked_at_.tv_sec && now.tv_nsec == asked_at_.tv_nsec)
      return is_armed_;
    asked_at_ = now;
    return is_armed_ = chain_handler();
  }

  /// Sets the groups that Ctrl-C aborts. They must stay alive until set() is called again.
  void set(c10::ArrayRef<Group> groups) {
    const std::scoped_lock lock(mutex_);
    blocked_on_ = groups;
  }

 private:
  /// Puts our handler in front of Python's default one. Returns false, and changes nothing, if the
  /// program handles SIGINT in any other way.
  bool chain_handler() {
    struct sigaction current{};
    sigaction(SIGINT, nullptr, &current);
    if (current.sa_handler == on_signal) return true;
    if (current.sa_handler == SIG_DFL || current.sa_handler == SIG_IGN ||
        (current.sa_flags & SA_SIGINFO) != 0 ||
        !signals_.attr("getsignal")(SIGINT).is(signals_.attr("default_int_handler")))
      return false;
    python_handler_ = std::exchange(current.sa_handler, on_signal);
    sigaction(SIGINT, &current, nullptr);
    return true;
  }

  InterruptWatch() {
    sem_init(&interrupts_, 0, 0);
    pthread_atfork(nullptr, nullptr, [] { instance().reset_in_child(); });
  }

  /// After a fork, the forking thread is the child's main thread, and its only thread.
  void reset_in_child() {
    main_thread_ = PyThread_get_thread_ident();
    has_thread_ = false;
    blocked_on_ = {};
    std::construct_at(&mutex_);
    sem_init(&interrupts_, 0, 0);
  }

  void start_thread() {
    std::thread([this] {
      while (true) {
        if (sem_wait(&interrupts_) != 0) continue;
        std::unique_lock lock(mutex_);
        const std::vector<Group> groups = blocked_on_.vec();
        lock.unlock();
        for (const Group& group : groups) group.abort();
      }
    }).detach();
  }

  static void on_signal(int number) {
    instance().python_handler_(number);
    sem_post(&instance().interrupts_);
  }

  py::module_ signals_ = py::module_::import("signal");
  std::uint64_t main_thread_ =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<std::uint64_t>();
  void (*python_handler_)(int) = nullptr;
  timespec asked_at_{};
  bool is_armed_ = false;
  bool has_thread_ = false;
  sem_t interrupts_{};
  std::mutex mutex_;
  c10::ArrayRef<Group> blocked_on_;
};

void prepare_for_interrupts() {
  InterruptWatch::instance();
}

AbortOnInterrupt::AbortOnInterrupt(c10::ArrayRef<Group> groups)
    : watch_(InterruptWatch::instance().arm(groups.size() == 1 && !groups[0].device().is_cpu())
                 ? &InterruptWatch::instance()
                 : nullptr) {
  if (watch_ == nullptr) return;
  watch_->set(groups);
  if (PyErr_CheckSignals() == 0) return;
  watch_->set({});
  throw py::error_already_set();
}

AbortOnInterrupt::~AbortOnInterrupt() {
  if (watch_ != nullptr) watch_->set({});
}

std::shared_ptr<py::object> share(py::object object) {
  return {new py::object(std::move(object)), [](py::object* shared) {
            if (Py_IsInitialized() == 0) return;
            const WithGil held;
            delete shared;
          }};
}

}  // namespace rankmesh::python
