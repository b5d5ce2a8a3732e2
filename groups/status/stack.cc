#include "rankmesh/groups/status/stack.h"

#include <algorithm>

namespace rankmesh::detail {

std::string without_folder(const std::string& frame) {
  return frame.substr(frame.rfind('/', frame.rfind(" in ")) + 1);
}

std::string line_in(const Stack& stack) {
  if (stack.empty()) return "";
  const auto own = std::ranges::find(stack, false, &StackFrame::is_library);
  return without_folder(own != stack.end() ? own->text : stack.front().text);
}

}  // namespace rankmesh::detail
