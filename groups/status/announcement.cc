#include "rankmesh/groups/status/announcement.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/control/log.h"

namespace rankmesh::detail {

void announce(const Address& store) {
  report_error("to ask this job what it is doing: rankmesh status " +
               shell_word(fmt::format("{}:{}", store.host, store.port)));
}

std::string shell_word(const std::string& word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=/.,:@").find(c) != std::string_view::npos;
  });
  if (plain) return word;
  std::string quoted = "'";
  for (const char each : word) quoted += each == '\'' ? R"('\'')" : std::string(1, each);
  return quoted + "'";
}

}  // namespace rankmesh::detail
