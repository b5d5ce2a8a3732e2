#include "rankmesh/cli/output_file.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/error.h"

namespace rankmesh::cli {

void write_file(const std::filesystem::path& file, std::string_view text) {
  std::ofstream out(file, std::ios::binary);
  out << text;
  out.close();
  if (!out)
    throw Error(
        fmt::format("cannot write {}: {}", file.string(), std::generic_category().message(errno)));
}

void write_page_with_data(const std::filesystem::path& file, std::string_view before,
                          std::string_view json, std::string_view after) {
  // No text may end the script element that holds it.
  write_file(file, fmt::format("{}{}{}", before, detail::replaced(json, '<', "\\u003c"), after));
}

}  // namespace rankmesh::cli
