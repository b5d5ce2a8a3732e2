#include "rankmesh/groups/backends.h"

#include <filesystem>
#include <fstream>

#include <fmt/format.h>

#include "rankmesh/comm/backends/common/comparing.h"
#include "rankmesh/control/log.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {
namespace {

/// Replaces FOLDER/rankN.json with the flight recorder's dump. A failure is printed, not thrown.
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

}  // namespace

Generation JobBackends::start(Job& job, const BackendContext& context) const {
  Generation generation;
  if (context.discovery) generation.cpu = cpu.on_host(context);
  if (context.discovery && cpu.largest_tag) job.largest_cpu_tag = cpu.largest_tag();
  if (main && !context.world.device.is_cpu()) {
    generation.device = main->on_device(context);
    if (main->gpu) generation.gpu = main->gpu(context.world.device);
  } else if (main) {
    generation.cpu = [shadows = generation.cpu,
                      groups = compared_on(generation.cpu, main->on_host(context))](
                         const CommunicatorSpec& spec) {
      return (spec.members.is_shadow ? shadows : groups)(spec);
    };
  }
  return generation;
}

std::function<void()> JobBackends::dumps_on_failure(
    const GroupInfo& world, const std::shared_ptr<Recorder>& recorder) const {
  const auto folder = process_environment("RANKMESH_TRACE_DIR");
  const auto backends_own = main ? main->on_failure : nullptr;
  if (!folder && !backends_own) return {};
  return [=] {
    if (folder) dump_into(*folder, GlobalRank(world.rank), *recorder);
    if (backends_own) backends_own(world, recorder->calls_on_device());
  };
}

}  // namespace rankmesh::detail
