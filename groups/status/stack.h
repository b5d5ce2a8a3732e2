#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

namespace rankmesh::detail {

inline constexpr std::size_t kMostFrames = 128;

struct StackFrame {
  std::string text;  ///< Such as "data.py:12 in load_batch".
  bool is_library = false;

  auto fields() { return std::tie(text, is_library); }
};
/// A thread's frames, innermost first, up to kMostFrames of them. It is empty if the stack could
/// not be read.
using Stack = std::vector<StackFrame>;

/// Reads the stack of one particular thread. Any other thread may call it, whatever that thread is
/// doing, and even after it has ended.
using StackReader = std::function<Stack()>;

/// Returns a reader for the calling thread's native stack. The reader interrupts the thread with
/// SIGURG. If the program handles or ignores that signal itself, the stack is empty.
StackReader native_stack_reader();

}  // namespace rankmesh::detail
