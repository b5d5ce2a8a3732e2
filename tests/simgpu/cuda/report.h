#pragma once

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <fmt/format.h>

namespace simgpu {

inline void warn(std::string_view message) {
  fmt::print(stderr, "simgpu: {}\n", message);
}

/// For what the simulator cannot do, and for what would be undefined on a GPU.
[[noreturn]] inline void fatal(std::string_view message) {
  warn(message);
  std::array<void*, 16> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  std::abort();
}

}  // namespace simgpu
