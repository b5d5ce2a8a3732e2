#include "rankmesh/groups/status/announcement.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include <fmt/format.h>

#include "rankmesh/control/log.h"
#include "rankmesh/control/network.h"
#include "rankmesh/groups/status/job_names.h"

namespace rankmesh::detail {

std::string status_command(const Address& store) {
  return "rankmesh status " + shell_word(fmt::format("{}:{}", store.host, store.port));
}

void announce(const Address& store, bool is_joint) {
  if (!is_logged(LogLevel::kWarning)) return;
  const std::string line =
      store.port != 0 ? "to ask this job what it is doing: " + status_command(store)
                      : fmt::format("to ask this job what it is doing, on {}: rankmesh status {}",
                                    host_name(), name_of_process(getpid()));
  static std::mutex mutex;
  static std::map<pid_t, std::set<std::string>> printed_by;  // A forked child starts afresh.
  const std::scoped_lock lock(mutex);
  std::set<std::string>& printed = printed_by[getpid()];
  if ((!is_joint || printed.empty()) && printed.insert(line).second) report_error(line);
}

std::string shell_word(const std::string& word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=/.,:@").find(c) != std::string_view::npos;
  });
  if (plain) return word;
  std::string quoted = "'";
  for (const char each : word) quoted += each == '\'' ? R"('\'')" : std::string(1, each);
  return quoted + "'";
}

}  // namespace rankmesh::detail
