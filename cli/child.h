#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rankmesh::cli {

using Environment = std::map<std::string, std::string>;

/// How a process ended. `number` is the signal that killed it, or else its exit status.
struct Termination {
  bool by_signal = false;
  int number = 0;

  /// Returns the status that a shell would report.
  [[nodiscard]] int exit_status() const { return by_signal ? kSignalBase + number : number; }
  [[nodiscard]] std::string describe() const;

  static constexpr int kSignalBase = 128;
};

/// Owns a pipe, and copies what arrives on it to the descriptor `to`. It writes only whole lines,
/// and puts `prefix` before each.
class LineRelay {
 public:
  LineRelay(int to, std::string prefix);
  LineRelay(const LineRelay&) = delete;
  LineRelay& operator=(const LineRelay&) = delete;
  ~LineRelay();

  /// Returns the descriptor to poll, which is negative once the pipe has reached its end.
  [[nodiscard]] int read_end() const { return ends_[0]; }
  [[nodiscard]] int write_end() const { return ends_[1]; }
  void close_write_end();

  /// Copies some of the data that has arrived, without blocking. Returns whether there was any.
  bool pump();
  /// Copies the remaining data, including an unfinished last line.
  void finish();

 private:
  void emit(std::string_view line) const;

  std::array<int, 2> ends_{-1, -1};
  int to_;
  std::string prefix_;
  std::string unfinished_;
};

/// A child process. It runs in a session of its own, so that a signal also reaches any process that
/// it starts. It is killed when this object is destroyed, or when this process dies.
class Child {
 public:
  /// Starts `command` directly, without a shell. Throws SetupError if it cannot be started.
  Child(const std::vector<std::string>& command, const Environment& environment,
        const std::string& out_prefix, const std::string& err_prefix, bool inherits_input);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  void signal(int number) const;
  /// Returns how the process ended, or nothing while it is running. Only the destructor reaps the
  /// process, so its id cannot be reused until then.
  [[nodiscard]] std::optional<Termination> termination() const;

  LineRelay out;
  LineRelay err;

 private:
  pid_t pid_ = -1;
};

}  // namespace rankmesh::cli
