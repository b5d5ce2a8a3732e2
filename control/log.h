#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <fmt/format.h>

/// Everything that the library prints, all of it to stderr. RANKMESH_LOG chooses the lowest level
/// that is printed, and the default is `warning`. None of these functions throws if stderr is
/// closed, and any thread may call them.
namespace rankmesh::detail {

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarning, kError };

/// Takes the level from RANKMESH_LOG. Throws SetupError if the variable holds no level.
void read_log_level();
bool is_logged(LogLevel level);
/// Prints one line of the log, with the time and the id of the process.
void write_log(LogLevel level, const std::string& message);

/// Logs a detail, such as one round of a protocol. The message should say which rank it is about.
template <typename... Arguments>
void log_debug(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (is_logged(LogLevel::kDebug))
    write_log(LogLevel::kDebug, fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Logs one of the main steps in a job's life, such as the end of the rendezvous or a verdict.
template <typename... Arguments>
void log_info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (is_logged(LogLevel::kInfo))
    write_log(LogLevel::kInfo, fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Prints something that the user should know, although the job can go on.
void report_warning(const std::string& message);
/// Prints an error that has no caller to be thrown to. It is printed at every level.
void report_error(const std::string& message);

}  // namespace rankmesh::detail
