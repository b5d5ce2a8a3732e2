#pragma once

#include <signal.h>

#include <map>
#include <optional>

namespace rankmesh::cli {

/// While it lives, the signals that a supervisor acts on can be read from a descriptor.
///
/// It installs handlers. Blocking the signals for a signalfd would lose those that come to a thread
/// which was started earlier, as CUDA's are.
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
  /// The next signal, if one has come.
  [[nodiscard]] std::optional<Signal> take() const;

 private:
  int read_end_ = -1;
  sigset_t mask_before_{};
  std::map<int, struct sigaction> actions_before_;
};

}  // namespace rankmesh::cli
