#include "rankmesh/cli/signal_pipe.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <tuple>

#include <fmt/format.h>

#include "rankmesh/control/errors.h"

namespace rankmesh::cli {
namespace {

std::atomic<int> signal_write_end = -1;
std::atomic<pid_t> signal_reader = 0;

void write_signal(int number, siginfo_t* info, void* /*context*/) {
  // Between its fork and its exec, a child has this handler too.
  if (getpid() != signal_reader) _exit(128 + number);
  const int error = errno;
  const SignalPipe::Signal signal{number, info->si_pid};
  std::ignore = write(signal_write_end, &signal, sizeof(signal));
  errno = error;
}

}  // namespace

SignalPipe::SignalPipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw SetupError(fmt::format("cannot watch signals: {}", std::strerror(errno)));
  read_end_ = ends[0];
  signal_write_end = ends[1];
  signal_reader = getpid();

  struct sigaction action{};
  action.sa_sigaction = write_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP;
  sigset_t taken;
  sigemptyset(&taken);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGUSR1, SIGUSR2}) {
    struct sigaction& before = actions_before_[number];
    sigaction(number, nullptr, &before);
    // Under nohup, a hang-up stays ignored.
    if (number == SIGHUP && before.sa_handler == SIG_IGN) continue;
    sigaction(number, &action, nullptr);
    sigaddset(&taken, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &taken, &mask_before_);
}

SignalPipe::~SignalPipe() {
  pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
  for (const auto& [number, before] : actions_before_) sigaction(number, &before, nullptr);
  close(signal_write_end.exchange(-1));
  close(read_end_);
}

std::optional<SignalPipe::Signal> SignalPipe::take() const {
  Signal signal{};
  if (read(read_end_, &signal, sizeof(signal)) != sizeof(signal)) return std::nullopt;
  return signal;
}

}  // namespace rankmesh::cli
