#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "rankmesh/topology/error.h"

/// What comes along when YAML is copied from a web page or a chat, and cannot be seen or looks
/// right.
namespace rankmesh::detail {

/// Throws SpecError if `text` has a no-break space, or another that YAML takes for a letter.
void refuse_odd_space(std::string_view text, const SourceLocation& where);

/// Runs `read`. If that throws SpecError, and such a space or a Markdown fence in `text` is the
/// likely cause, the error names that instead.
void explain_paste_errors(std::string_view text, const std::string& file,
                          const std::function<void()>& read);

}  // namespace rankmesh::detail
