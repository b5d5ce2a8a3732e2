#pragma once

#include <signal.h>

#include <map>
#include <optional>

namespace rankmesh::cli {

/// Catches the signals that a supervisor acts on, and makes them readable from a descriptor. The
/// destructor restores the previous handlers.
///
/// It uses handlers and not signalfd. A signalfd needs the signals blocked in every thread, and
/// would miss those delivered to threads that started earlier, such as CUDA's.
class SignalPipe {
 public:
  struct Signal {
    int number;
    pid_t sender;  ///< for SIGCHLD, the child
  };

  SignalPipe();
  SignalPipe(const SignalPipe&) = delete;
  SignalPipe& operator=(const SignalPipe&) = delete;
  ~SignalPipe();

  [[nodiscard]] int read_end() const { return read_end_; }
  /// Returns the next signal, or nothing if none has arrived. It does not block.
  [[nodiscard]] std::optional<Signal> take() const;

 private:
  int read_end_ = -1;
  sigset_t mask_before_{};
  std::map<int, struct sigaction> actions_before_;
};

}  // namespace rankmesh::cli
