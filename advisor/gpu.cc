#include "rankmesh/advisor/gpu.h"

#include <array>
#include <cmath>
#include <filesystem>
#include <map>

#include <fmt/format.h>

#include "rankmesh/advisor/settings.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::advisor {
namespace {

const std::map<std::string, std::string>& gpu_files() {
  static const std::map<std::string, std::string> kFiles = {
#include "rankmesh/gpu_files.inc"
  };
  return kFiles;
}

struct GpuKey {
  enum class Range : std::uint8_t { kPositive, kFraction, kMayBeZero };
  const char* name;
  double Gpu::* value;
  Range range = Range::kPositive;
};

constexpr std::array<GpuKey, 11> kGpuKeys = {{
    {"memory_gib", &Gpu::memory_gib},
    {"tflops", &Gpu::tflops},
    {"memory_gb_s", &Gpu::memory_gb_s},
    {"matmul_efficiency", &Gpu::matmul_efficiency, GpuKey::Range::kFraction},
    {"attention_efficiency", &Gpu::attention_efficiency, GpuKey::Range::kFraction},
    {"fp8_speedup", &Gpu::fp8_speedup, GpuKey::Range::kMayBeZero},
    {"fp4_speedup", &Gpu::fp4_speedup, GpuKey::Range::kMayBeZero},
    {"nvlink_gb_s", &Gpu::nvlink_gb_s},
    {"network_gb_s", &Gpu::network_gb_s},
    {"nvlink_latency_us", &Gpu::nvlink_latency_us},
    {"network_latency_us", &Gpu::network_latency_us},
}};

Gpu read_gpu(const Settings& settings, const std::string& name) {
  std::vector<std::string> known = {"like", "gpus_per_node", "gpus_per_domain"};
  for (const GpuKey& key : kGpuKeys) known.emplace_back(key.name);
  settings.refuse_unknown(known);

  const auto like = settings.choice("like", gpu_names());
  Gpu gpu = like ? builtin_gpu(gpu_names()[*like]) : Gpu{};
  gpu.name = name;
  for (const auto& [key, member, range] : kGpuKeys) {
    const bool is_optional = range == GpuKey::Range::kMayBeZero;
    if (!like && !is_optional) std::ignore = settings.require(key);
    gpu.*member =
        (is_optional ? settings.number(key) : settings.positive(key)).value_or(gpu.*member);
    if (range == GpuKey::Range::kFraction && gpu.*member > 1)
      settings.require(key).refuse("but it is a fraction of `tflops`", "write 60% as 0.6");
  }
  const bool node_is_domain = gpu.gpus_per_node == gpu.gpus_per_domain;
  if (!like || settings.find("gpus_per_node")) gpu.gpus_per_node = settings.size("gpus_per_node");
  gpu.gpus_per_domain = settings.integer("gpus_per_domain")
                            .value_or(node_is_domain ? gpu.gpus_per_node : gpu.gpus_per_domain);
  if (gpu.gpus_per_domain % gpu.gpus_per_node != 0) {
    throw SpecError(
        settings.where(),
        fmt::format("gpus_per_domain is {}, which is not a multiple of gpus_per_node {}",
                    gpu.gpus_per_domain, gpu.gpus_per_node),
        "change one of the two");
  }
  return gpu;
}

}  // namespace

std::vector<std::string> gpu_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : gpu_files()) names.push_back(name);
  return names;
}

Gpu builtin_gpu(const std::string& name) {
  const std::string wanted = detail::normalize(name);
  for (const auto& [known, text] : gpu_files()) {
    const std::string plain = detail::normalize(known);
    if (!wanted.starts_with(plain)) continue;
    Gpu gpu = read_gpu(Settings::parse(text, {known + ".yaml"}), known);
    if (wanted == plain || (wanted == plain + "_80gb" && std::ceil(gpu.memory_gib) == 80))
      return gpu;
  }
  throw ArgumentError(fmt::format("there is no GPU called {}; {}, or a YAML file of your own",
                                  detail::quote(name), detail::suggest(name, gpu_names())));
}

Gpu load_gpu(const std::string& name_or_file) {
  const std::filesystem::path file = name_or_file;
  const std::string extension = detail::normalize(file.extension().string());
  if (extension != ".yaml" && extension != ".yml" && extension != ".json")
    return builtin_gpu(name_or_file);
  return read_gpu(Settings::of_file(file), file.stem().string());
}

}  // namespace rankmesh::advisor
