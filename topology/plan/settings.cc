// Implements Plan::settings. It leaves `runtime.interface` out, since hosts may differ in that.

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/topology/mesh/grids.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh {
namespace {

using Settings = std::map<std::string, std::string>;

template <typename T>
void put(Settings& settings, const std::string& key, const std::optional<T>& value) {
  if (value) settings[key] = fmt::format("{}", *value);
}

template <typename T>
std::optional<std::vector<T>> sorted(std::optional<std::vector<T>> values) {
  if (values) std::ranges::sort(*values);
  return values;
}

void put_mesh(Settings& settings, const Mesh& mesh) {
  const std::string prefix = mesh.name().empty() ? "mesh." : "meshes." + mesh.name() + ".";
  if (!mesh.name().empty()) settings[prefix + "offset"] = std::to_string(mesh.offset());
  for (const auto& [key, value] : mesh.grids().settings()) settings[prefix + key] = value;
}

void put_group(Settings& settings, const GroupSpec& group) {
  const std::string prefix = "groups." + group.name + ".";
  put(settings, prefix + "axes", sorted(group.axes));
  put(settings, prefix + "ranks", sorted(group.ranks));
  put(settings, prefix + "pair", group.pair);
  put(settings, prefix + "union", group.union_of);
  put(settings, prefix + "split", group.split);
  for (const std::optional<int>& size : group.sizes) {
    std::string& sizes = settings[prefix + "sizes"];
    sizes += (sizes.empty() ? "" : " x ") + (size ? std::to_string(*size) : "auto");
  }
  const auto& [within_node, timeout, nccl, within] = group.options;
  if (const auto boundary = group.options.boundary(); boundary || within_node)
    settings[prefix + "within"] = boundary ? name_of(*boundary) : "anything";
  if (timeout) settings[prefix + "timeout"] = format_duration(*timeout);
  put(settings, prefix + "nccl.is_high_priority_stream", nccl.is_high_priority_stream);
  put(settings, prefix + "nccl.min_ctas", nccl.min_ctas);
  put(settings, prefix + "nccl.max_ctas", nccl.max_ctas);
  put(settings, prefix + "nccl.cga_cluster_size", nccl.cga_cluster_size);
  put(settings, prefix + "nccl.net_name", nccl.net_name);
  if (nccl.cta_policy)
    settings[prefix + "nccl.cta_policy"] = std::to_string(static_cast<int>(*nccl.cta_policy));
  put(settings, prefix + "nccl.nvls_ctas", nccl.nvls_ctas);
  put(settings, prefix + "nccl.traffic_class", nccl.traffic_class);
  put(settings, prefix + "nccl.sharp", nccl.sharp);
}

void put_runtime(Settings& settings, const RuntimeSpec& runtime) {
  if (runtime.device != RuntimeSpec::Device::kAuto) {
    settings["runtime.device"] = runtime.device == RuntimeSpec::Device::kCuda ? "cuda" : "cpu";
  }
  put(settings, "runtime.backend", runtime.backend);
  put(settings, "runtime.spares", runtime.spares);
  settings["runtime.cpu_backend"] = name_of(runtime.cpu_backend);
  settings["runtime.timeout"] = format_duration(runtime.timeout);
  if (runtime.warn_after) settings["runtime.warn_after"] = format_duration(*runtime.warn_after);
  settings["runtime.connect"] = runtime.connect == RuntimeSpec::Connect::kEager ? "eager" : "lazy";
  settings["runtime.share_communicators"] = fmt::format("{}", runtime.share_communicators);
  if (!runtime.ipc) settings["runtime.ipc"] = "false";
  settings["runtime.checks.mismatch"] = fmt::format("{}", runtime.checks.mismatch);
  settings["runtime.checks.nan"] = fmt::format("{}", runtime.checks.nan);
}

}  // namespace

Settings Plan::settings() const {
  Settings settings = {{"world_size", std::to_string(world_size())}};
  if (mesh_names().empty()) put_mesh(settings, mesh());
  for (const std::string& name : mesh_names()) put_mesh(settings, mesh(name));
  for (const GroupSpec& group : spec().groups) put_group(settings, group);
  const auto& [per_node, per_domain, policy] = spec().cluster;
  put(settings, "cluster.ranks_per_node", per_node);
  put(settings, "cluster.ranks_per_domain", per_domain);
  if (policy == ClusterSpec::Placing::kPack) settings["cluster.placement"] = "pack";
  put_runtime(settings, spec().runtime);
  return settings;
}

}  // namespace rankmesh
