#include "rankmesh/topology/spec/group_options.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::detail {
namespace {

template <typename T>
void inherit(std::optional<T>& value, const std::optional<T>& outer) {
  if (!value) value = outer;
}

void inherit(GroupOptions& options, const GroupOptions& outer) {
  if (!options.within_node && !options.within) {
    options.within_node = outer.within_node;
    options.within = outer.within;
  }
  inherit(options.timeout, outer.timeout);
  inherit(options.nccl.is_high_priority_stream, outer.nccl.is_high_priority_stream);
  inherit(options.nccl.min_ctas, outer.nccl.min_ctas);
  inherit(options.nccl.max_ctas, outer.nccl.max_ctas);
  inherit(options.nccl.cga_cluster_size, outer.nccl.cga_cluster_size);
  inherit(options.nccl.net_name, outer.nccl.net_name);
  inherit(options.nccl.cta_policy, outer.nccl.cta_policy);
  inherit(options.nccl.nvls_ctas, outer.nccl.nvls_ctas);
  inherit(options.nccl.traffic_class, outer.nccl.traffic_class);
  inherit(options.nccl.sharp, outer.nccl.sharp);
}

}  // namespace

GroupOptions resolve_options(const Spec& spec, const std::string& name) {
  GroupOptions options;
  for (const std::string& key : {name, without_level(name)}) {
    const auto entry = std::ranges::find(spec.groups, key, &GroupSpec::name);
    if (entry != spec.groups.end()) inherit(options, entry->options);
  }
  inherit(options, {.timeout = spec.runtime.timeout});
  return options;
}

std::optional<std::string> problem_with_options(const GroupOptions& options) {
  constexpr int kLargestCgaCluster = 8;
  constexpr int kLargestTrafficClass = 255;
  const NcclOptions& nccl = options.nccl;
  if (options.within && options.within_node) return "it has both `within` and `within_node`";
  if (options.timeout && (*options.timeout <= Duration::zero() || *options.timeout > kMaxTimeout)) {
    return fmt::format("a timeout must be from 1ms to {}, not {}", format_duration(kMaxTimeout),
                       format_duration(*options.timeout));
  }
  if (nccl.min_ctas && nccl.max_ctas && *nccl.min_ctas > *nccl.max_ctas) {
    return fmt::format("nccl.min_ctas {} is above max_ctas {}", *nccl.min_ctas, *nccl.max_ctas);
  }
  if (nccl.cga_cluster_size && *nccl.cga_cluster_size > kLargestCgaCluster) {
    return fmt::format("nccl.cga_cluster_size {} is above NCCL's limit of {}",
                       *nccl.cga_cluster_size, kLargestCgaCluster);
  }
  if (nccl.traffic_class &&
      (*nccl.traffic_class < 0 || *nccl.traffic_class > kLargestTrafficClass)) {
    return fmt::format("nccl.traffic_class must be from 0 to {}, not {}", kLargestTrafficClass,
                       *nccl.traffic_class);
  }
  return std::nullopt;
}

}  // namespace rankmesh::detail
