#include "rankmesh/groups/status/unwinder.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <span>
#include <string_view>

#include "rankmesh/control/deadline.h"
#include "rankmesh/groups/status/stack.h"

namespace rankmesh::detail {
namespace {

/// Tells where a signal handler may call backtrace(). That takes locks of the loader, of libgcc's
/// unwinder and of malloc, so it would deadlock on a thread that was interrupted while it held one.
class SafePoints {
 public:
  SafePoints()
      : c_library_(code_around("libc.so.6", "gnu_get_libc_version")),
        loader_(code_around("libc.so.6", "__tls_get_addr")),
        unwinder_(code_around("libgcc_s.so.1", "_Unwind_Backtrace")) {}

  /// In the C library, only system calls count as safe. That is where a thread that hangs waits.
  [[nodiscard]] bool contain(const ucontext_t& interrupted) const {
#if defined(__aarch64__)
    const auto address = static_cast<std::uintptr_t>(interrupted.uc_mcontext.pc);
    constexpr std::string_view kSystemCall("\x01\x00\x00\xd4", 4);
#else
    const auto address = static_cast<std::uintptr_t>(interrupted.uc_mcontext.gregs[REG_RIP]);
    constexpr std::string_view kSystemCall = "\x0f\x05";
#endif
    if (!c_library_.holds(address)) return !loader_.holds(address) && !unwinder_.holds(address);
    // The thread is at the instruction if the call will be restarted, and otherwise just past it.
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
    const auto* before = reinterpret_cast<const char*>(address - kSystemCall.size());
    const std::string_view around(before, 2 * kSystemCall.size());
    return around.starts_with(kSystemCall) || around.ends_with(kSystemCall);
  }

 private:
  struct Code {
    std::uintptr_t start = 0;
    std::size_t bytes = 0;
    [[nodiscard]] bool holds(std::uintptr_t address) const { return address - start < bytes; }
  };

  /// Returns the segment that holds `function`, which is in that library or in one that it needs.
  static Code code_around(const char* file, const char* function) {
    Code code{reinterpret_cast<std::uintptr_t>(dlsym(dlopen(file, RTLD_LAZY), function))};
    const auto widen = [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
      Code& found = *static_cast<Code*>(data);
      for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
        const Code each{library->dlpi_addr + segment.p_vaddr, segment.p_memsz};
        if (segment.p_type == PT_LOAD && each.holds(found.start)) found = each;
      }
      return found.bytes > 0 ? 1 : 0;
    };
    dl_iterate_phdr(widen, &code);
    return code;
  }

  Code c_library_;
  Code loader_;
  Code unwinder_;
};

/// Unwinds one thread at a time. There is a single instance, because a signal handler belongs to
/// the whole process.
class Unwinder {
 public:
  static Unwinder& instance() {
    static auto* unwinder = new Unwinder();
    return *unwinder;
  }

  std::vector<void*> return_addresses_of(pid_t thread) {
    const std::scoped_lock lock(mutex_);
    const Deadline deadline(std::chrono::seconds(1));
    if (is_overdue_ && sem_trywait(&done_) != 0) return {};
    is_overdue_ = false;
    for (; take_signal() && !deadline.expired() && interrupt(thread, deadline); deadline.pause()) {
      if (count_ <= kHandlersFrames) continue;
      std::vector<void*> found(addresses_.begin() + kHandlersFrames, addresses_.begin() + count_);
      return found;
    }
    return {};
  }

 private:
  static constexpr int kHandlersFrames = 2;

  Unwinder() {
    sem_init(&done_, 0, 0);
    // The first call of backtrace() loads a library, which is not safe in a signal handler.
    backtrace(addresses_.data(), 1);
  }

  static bool take_signal() {
    struct sigaction action{};
    sigaction(SIGURG, nullptr, &action);
    if (action.sa_handler != SIG_DFL) return action.sa_sigaction == on_signal;
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_RESTART | SA_SIGINFO;
    return sigaction(SIGURG, &action, nullptr) == 0;
  }

  /// Runs the handler on `thread`, and returns whether it has finished by the deadline.
  bool interrupt(pid_t thread, const Deadline& deadline) {
    wanted_ = thread;
    if (syscall(SYS_tgkill, getpid(), thread, SIGURG) == 0) {
      for (; !deadline.expired(); deadline.pause()) {
        if (sem_trywait(&done_) == 0) return true;
      }
    }
    is_overdue_ = wanted_.exchange(0) != thread;
    return false;
  }

  static void on_signal(int /*number*/, siginfo_t* /*sender*/, void* interrupted) {
    Unwinder& self = instance();
    pid_t thread = this_thread_id();
    if (!self.wanted_.compare_exchange_strong(thread, 0)) return;
    const int saved = errno;
    self.count_ = self.safe_points_.contain(*static_cast<ucontext_t*>(interrupted))
                      ? backtrace(self.addresses_.data(), static_cast<int>(self.addresses_.size()))
                      : 0;
    sem_post(&self.done_);
    errno = saved;
  }

  const SafePoints safe_points_;
  std::mutex mutex_;
  bool is_overdue_ = false;  // A handler has begun, and was still running when its caller gave up.
  std::atomic<pid_t> wanted_ = 0;
  sem_t done_{};
  std::array<void*, kMostFrames + kHandlersFrames> addresses_{};
  int count_ = 0;
};

}  // namespace

pid_t this_thread_id() {
  return static_cast<pid_t>(syscall(SYS_gettid));
}

std::vector<void*> return_addresses_of(pid_t thread) {
  return Unwinder::instance().return_addresses_of(thread);
}

}  // namespace rankmesh::detail
