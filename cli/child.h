#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rankmesh::cli {

using Environment = std::map<std::string, std::string>;

/// How a process ended.
struct Termination {
  bool by_signal = false;
  int number = 0;

  [[nodiscard]] int exit_status() const { return by_signal ? kSignalBase + number : number; }
  [[nodiscard]] std::string describe() const;

  static constexpr int kSignalBase = 128;
};

/// Copies a pipe to one of our own outputs, a whole line at a time, each after a prefix.
class LineRelay {
 public:
  LineRelay(int to, std::string prefix);
  LineRelay(const LineRelay&) = delete;
  LineRelay& operator=(const LineRelay&) = delete;
  ~LineRelay();

  /// Negative once the pipe has ended.
  [[nodiscard]] int read_end() const { return ends_[0]; }
  [[nodiscard]] int write_end() const { return ends_[1]; }
  void close_write_end();

  /// Copies some of what is there, without blocking. Returns whether there was anything.
  bool pump();
  /// Copies the rest, an unfinished last line too.
  void finish();

 private:
  void emit(std::string_view line) const;

  std::array<int, 2> ends_{-1, -1};
  int to_;
  std::string prefix_;
  std::string unfinished_;
};

/// A process in a session of its own, so that a signal reaches whatever it starts. It dies with
/// this object, and with this process.
class Child {
 public:
  /// Throws SetupError if the program cannot be started. No shell is involved.
  Child(const std::vector<std::string>& command, const Environment& environment,
        const std::string& out_prefix, const std::string& err_prefix, bool inherits_input);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  void signal(int number) const;
  /// Nothing while it runs. It is not reaped before the destructor, so its id cannot be reused.
  [[nodiscard]] std::optional<Termination> termination() const;

  LineRelay out;
  LineRelay err;

 private:
  pid_t pid_ = -1;
};

}  // namespace rankmesh::cli
