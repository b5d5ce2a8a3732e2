#pragma once

#include <algorithm>
#include <exception>
#include <string>
#include <string_view>

#include "rankmesh/control/deadline.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {

/// Returns a backend's error message on one line, without the stack trace and the advice that
/// libtorch appends.
inline std::string cause_of(const std::exception& error) {
  const std::string_view text = error.what();
  std::string cause(text.substr(
      0, std::min(text.find("\nException raised from"), text.find(". This is typically"))));
  std::ranges::replace(cause, '\n', ' ');
  return cause;
}

/// Returns the whole message of the exception that is being handled, except for libtorch's stack
/// trace. It must be called inside a catch block, and is meant for what a user's function threw.
inline std::string text_of_current_exception() try { throw; } catch (const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find("\nException raised from"));
} catch (...) {
  return "an exception that is not a std::exception";
}

inline bool is_timeout(const std::exception_ptr& error) try {
  std::rethrow_exception(error);
} catch (const std::exception& thrown) {
  return dynamic_cast<const TimeoutError*>(&thrown) != nullptr;
}

inline TimeoutError timeout_error(const Deadline& deadline, const std::string& detail = "") {
  return TimeoutError("timed out after " + format_duration(deadline.timeout()) + detail);
}

inline TimeoutError timeout_on_device(const Deadline& deadline) {
  return TimeoutError("timed out on the GPU after " + format_duration(deadline.timeout()));
}

}  // namespace rankmesh::detail
