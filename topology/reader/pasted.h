#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "rankmesh/topology/error.h"

/// Diagnoses the stray characters that come with YAML copied from a web page or a chat. They are
/// invisible or look harmless, so the parser's own error would be confusing.
namespace rankmesh::detail {

/// Throws SpecError if `text` has a no-break space, or any other space that YAML treats as a
/// letter.
void refuse_odd_space(std::string_view text, const SourceLocation& where);

/// Calls `read`. If that throws SpecError, and the likely cause is such a space or a Markdown code
/// fence in `text`, throws an error that names this cause instead.
void explain_paste_errors(std::string_view text, const std::string& file,
                          const std::function<void()>& read);

}  // namespace rankmesh::detail
