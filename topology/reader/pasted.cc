#include "rankmesh/topology/reader/pasted.h"

#include <array>
#include <cstdlib>
#include <sstream>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/topology/reader/json.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

void refuse_odd_space(std::string_view text, const SourceLocation& where) {
  constexpr std::array<std::pair<std::string_view, const char*>, 8> kOddSpaces = {{
      {"\u00a0", "a no-break space (U+00A0)"},
      {"\u202f", "a narrow no-break space (U+202F)"},
      {"\u2007", "a no-break figure space (U+2007)"},
      {"\u2002", "an en space (U+2002)"},
      {"\u2003", "an em space (U+2003)"},
      {"\u2009", "a thin space (U+2009)"},
      {"\u200b", "a zero-width space (U+200B)"},
      {"\u3000", "an ideographic space (U+3000)"},
  }};
  for (const auto& [space, name] : kOddSpaces) {
    if (const auto at = text.find(space); at != std::string_view::npos) {
      throw SpecError({where.file, where.line, where.column + static_cast<int>(at)},
                      fmt::format("there is {} here, which YAML treats as a letter", name),
                      "retype it as a plain space; such spaces often come from web pages");
    }
  }
}

void explain_paste_errors(std::string_view text, const std::string& file,
                          const std::function<void()>& read) try {
  read();
} catch (const SpecError& error) {
  if (text.size() > kMaxSpecBytes || is_json(text)) throw;
  std::istringstream in{std::string(text.substr(text.starts_with("\ufeff") ? 3 : 0))};
  int number = 1;
  for (std::string line; std::getline(in, line); ++number) {
    if (line.starts_with("```") || line.starts_with("~~~")) {
      throw SpecError({file, number, 1}, "this line is a Markdown code fence, not YAML",
                      "keep only what is between the fences");
    }
    if (std::abs(number - error.line()) <= 1)
      refuse_odd_space(line.substr(0, line.find('#')), {file, number, 1});
  }
  throw;
}

}  // namespace rankmesh::detail
