#include "rankmesh/cli/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/types/errors.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

constexpr std::size_t kLongestLine = 1 << 20;
constexpr std::size_t kPipeBytes = 1 << 16;

[[noreturn]] void fail(const std::string& what, int error = errno) {
  throw SetupError(what + ": " + std::generic_category().message(error));
}

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe");
  return ends;
}

void close_once(int& descriptor) {
  if (descriptor >= 0) close(std::exchange(descriptor, -1));
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

std::string Termination::describe() const {
  return by_signal ? fmt::format("was killed by signal {} ({})", number, strsignal(number))
                   : fmt::format("exited with status {}", number);
}

LineRelay::LineRelay(int to, std::string prefix)
    : ends_(make_pipe()), to_(to), prefix_(std::move(prefix)) {
  fcntl(read_end(), F_SETFL, O_NONBLOCK);
}

LineRelay::~LineRelay() {
  for (int& end : ends_) close_once(end);
}

void LineRelay::close_write_end() {
  close_once(ends_[1]);
}

bool LineRelay::pump() {
  std::array<char, kPipeBytes> bytes{};
  const ssize_t count = read(read_end(), bytes.data(), bytes.size());
  if (count == 0) close_once(ends_[0]);
  if (count <= 0) return false;
  unfinished_.append(bytes.data(), count);
  std::string_view rest = unfinished_;
  // A progress bar ends its lines with a carriage return alone.
  for (auto end = rest.find_first_of("\r\n"); end != std::string_view::npos;
       end = rest.find_first_of("\r\n")) {
    if (rest.substr(end).starts_with("\r\n")) ++end;
    emit(rest.substr(0, end + 1));
    rest.remove_prefix(end + 1);
  }
  unfinished_ = std::string(rest);
  if (unfinished_.size() > kLongestLine) emit(std::exchange(unfinished_, "") + "\n");
  return true;
}

void LineRelay::finish() {
  // Reads no more than a pipe can hold, because a daemon that the child left behind may never stop
  // writing.
  for (std::size_t taken = 0; taken <= kLongestLine && pump();) taken += kPipeBytes;
  if (!unfinished_.empty()) emit(std::exchange(unfinished_, "") + "\n");
}

void LineRelay::emit(std::string_view line) const {
  const std::string text = prefix_ + std::string(line);
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t count = write(to_, rest.data(), rest.size());
    if (count < 0) return;
    rest.remove_prefix(count);
  }
}

Child::Child(const std::vector<std::string>& command, const Environment& environment,
             const std::string& out_prefix, const std::string& err_prefix, bool inherits_input)
    : out(STDOUT_FILENO, out_prefix), err(STDERR_FILENO, err_prefix) {
  std::vector<std::string> arguments = command;
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment)
    variables.push_back(fmt::format("{}={}", name, value));
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(variables);
  const pid_t parent = getpid();
  std::array<int, 2> report = make_pipe();

  pid_ = fork();
  int error = errno;
  if (pid_ == 0) {
    // This process had threads, so until the exec only async-signal-safe calls are made.
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    if (!inherits_input) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(out.write_end(), STDOUT_FILENO);
    dup2(err.write_end(), STDERR_FILENO);
    execvpe(argv[0], argv.data(), envp.data());
    error = errno;
    std::ignore = write(report[1], &error, sizeof(error));
    _exit(1);
  }
  out.close_write_end();
  err.close_write_end();
  close_once(report[1]);
  const bool started = pid_ > 0 && read(report[0], &error, sizeof(error)) == 0;
  close_once(report[0]);
  if (started) return;
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
  fail("cannot start " + detail::quote(command[0]), error);
}

Child::~Child() {
  signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::signal(int number) const {
  kill(-pid_, number);
}

std::optional<Termination> Child::termination() const {
  siginfo_t info{};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == 0)
    return std::nullopt;
  return Termination{info.si_code != CLD_EXITED, info.si_status};
}

}  // namespace rankmesh::cli
