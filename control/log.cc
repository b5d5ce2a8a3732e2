#include "rankmesh/control/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <memory>
#include <vector>

#include "rankmesh/control/errors.h"
#include "rankmesh/topology/base/environment.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::detail {
namespace {

std::atomic<LogLevel> lowest_level = LogLevel::kWarning;

}  // namespace

void read_log_level() {
  const std::vector<std::string> names = {"debug", "info", "warning", "error"};
  const std::string word = normalize(process_environment("RANKMESH_LOG").value_or("warning"));
  const auto found = std::ranges::find(names, word);
  if (found == names.end())
    throw SetupError(fmt::format("RANKMESH_LOG holds {}; {}", quote(word), suggest(word, names)));
  lowest_level = static_cast<LogLevel>(found - names.begin());
}

bool is_logged(LogLevel level) {
  return level >= lowest_level;
}

// Each line has a logger of its own. A shared one would need a lock, which another thread might
// hold at a fork, and it would be destroyed at exit while our threads can still write.
void write_log(LogLevel level, const std::string& message) {
  spdlog::logger logger("rankmesh", std::make_shared<spdlog::sinks::stderr_sink_st>());
  logger.set_pattern("%n: %l: %Y-%m-%d %T.%e pid %P: %v");
  logger.set_level(spdlog::level::debug);
  logger.log(level == LogLevel::kDebug ? spdlog::level::debug : spdlog::level::info, message);
}

void report_warning(const std::string& message) {
  if (is_logged(LogLevel::kWarning)) report_error("warning: " + message);
}

void report_error(const std::string& message) {
  std::fputs(("rankmesh: " + message + "\n").c_str(), stderr);
}

}  // namespace rankmesh::detail
