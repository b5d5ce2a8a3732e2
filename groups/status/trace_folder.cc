#include "rankmesh/groups/status/trace_folder.h"

#include <fstream>

#include <fmt/format.h>

#include "rankmesh/control/log.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

void dump_into(const std::filesystem::path& folder, GlobalRank rank, const Recorder& recorder) try {
  // The launcher may kill this rank at any moment, which must not leave half a dump.
  const std::filesystem::path whole = folder / fmt::format("rank{}.json", rank.value());
  const std::filesystem::path partial = whole.string() + ".partial";
  std::filesystem::create_directories(folder);
  std::ofstream out;
  out.exceptions(std::ios::failbit | std::ios::badbit);
  out.open(partial);
  out << to_json(recorder.trace(nullptr));
  out.close();
  std::filesystem::rename(partial, whole);
} catch (const std::system_error& error) {
  report_error(
      fmt::format("cannot write the flight recorder into {}: {}", folder.string(), error.what()));
}

}  // namespace rankmesh::detail
