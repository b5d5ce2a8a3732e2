#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

namespace rankmesh::detail {

inline constexpr std::size_t kMostFrames = 128;

struct StackFrame {
  std::string text;  ///< "data.py:12 in load_batch"
  bool is_library = false;

  auto fields() { return std::tie(text, is_library); }
};
/// The innermost kMostFrames, innermost first. Empty if it cannot be read.
using Stack = std::vector<StackFrame>;

/// Reads one thread's stack, from any other, whatever that one is doing, and after it has ended.
using StackReader = std::function<Stack()>;

/// For the calling thread. It interrupts that with SIGURG, unless the program handles that itself.
StackReader native_stack_reader();

}  // namespace rankmesh::detail
