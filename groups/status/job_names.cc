#include "rankmesh/groups/status/job_names.h"

#include <algorithm>
#include <charconv>
#include <fstream>

#include <fmt/format.h>

#include "rankmesh/control/errors.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {
namespace {

constexpr std::string_view kJobPrefix = "job-";
constexpr std::string_view kProcessPrefix = "pid-";

/// Returns the number that follows `prefix`, if the name consists of just those two.
template <typename Number>
std::optional<Number> number_after(std::string_view prefix, std::string_view name, int base) {
  if (!name.starts_with(prefix)) return std::nullopt;
  Number number = 0;
  const char* last = name.data() + name.size();
  const auto [end, error] = std::from_chars(name.data() + prefix.size(), last, number, base);
  return error == std::errc() && end == last ? std::optional(number) : std::nullopt;
}

/// Returns the start of a process's command line, with the program's name in place of its path.
std::string command_of(pid_t pid) {
  constexpr std::size_t kLongest = 80;
  std::ifstream words(fmt::format("/proc/{}/cmdline", pid));
  std::string command;
  for (std::string word; std::getline(words, word, '\0');)
    command += command.empty() ? word.substr(word.rfind('/') + 1) : " " + word;
  std::ranges::replace(command, '\n', ' ');
  return printable(command.size() > kLongest ? command.substr(0, kLongest) + "..." : command);
}

}  // namespace

std::string name_of_job(const LocalJob& job) {
  return fmt::format("{}{:016x}", kJobPrefix, job.id());
}

std::string name_of_process(pid_t pid) {
  return fmt::format("{}{}", kProcessPrefix, pid);
}

std::optional<LocalJob> find_named_job(const std::string& name) {
  const auto id = number_after<std::uint64_t>(kJobPrefix, name, 16);
  const auto pid = number_after<pid_t>(kProcessPrefix, name, 10);
  if (!id && !pid) return std::nullopt;
  for (const LocalJob& job : local_jobs()) {
    if (job.id() == id || (pid && job.pids.contains(*pid))) return job;
  }
  throw SetupError(fmt::format(
      "this user has no job {} on this host; it has ended, or runs on other hosts", name));
}

std::string default_job_address() {
  const auto host = process_environment("MASTER_ADDR");
  const auto port = process_environment("MASTER_PORT");
  if (host && port) return *host + ":" + *port;
  const std::vector<LocalJob> jobs = local_jobs();
  if (jobs.size() == 1) return name_of_job(jobs.front());
  if (jobs.empty()) {
    throw SetupError(
        "this user has no job on this host, unless it is still starting or has only one rank; ask "
        "on one of the job's hosts, or give its HOST:PORT");
  }
  std::string list;
  for (const LocalJob& job : jobs) {
    const pid_t pid = *job.pids.begin();
    list += fmt::format("\n  rankmesh status {}  # process {}: {}", name_of_job(job), pid,
                        command_of(pid));
  }
  throw ArgumentError(
      fmt::format("this user has {} jobs on this host; ask one of them:{}", jobs.size(), list));
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char each) { return each != '\n' && (each < ' ' || each == 0x7f); }, '?');
  return text;
}

}  // namespace rankmesh::detail
