#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

namespace rankmesh::detail {

inline constexpr std::size_t kMostFrames = 128;

struct StackFrame {
  std::string text;  ///< Such as "/work/data.py:12 in load_batch".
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

/// Makes stack_of_thread() use `reader` for the calling thread, for as long as the result lives.
std::shared_ptr<void> set_stack_reader_of_this_thread(StackReader reader);
/// Reads the stack of any thread of this process, which is its native one unless it has a reader
/// that finds frames.
Stack stack_of_thread(pid_t thread);

/// Returns a frame's text with the file's name in place of its path.
std::string without_folder(const std::string& frame);
/// Returns the innermost frame of the program's own code, without its folder. If all frames belong
/// to libraries, it returns the innermost of those.
std::string line_in(const Stack& stack);

}  // namespace rankmesh::detail
