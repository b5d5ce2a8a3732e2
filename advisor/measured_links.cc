#include "rankmesh/advisor/measured_links.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/document.h"

namespace rankmesh::advisor {
namespace {

constexpr const char* kHowToMeasure =
    "save the output of `rankmesh check SPEC --json` on the cluster";

struct TimedGroup {
  std::string name;
  double size = 0;
  double near = 0;  // how many members share the first one's domain
  double bandwidth = 0;
};

std::vector<TimedGroup> timed_groups(const nlohmann::json& report) {
  const int domains = std::max(1, report.at("domains").get<int>());
  const int per_domain = std::max(1, report.at("world_size").get<int>() / domains);
  std::vector<TimedGroup> groups;
  for (const auto& [name, group] : report.at("groups").items()) {
    if (!group.contains("bandwidth_gbps")) continue;
    const auto ranks = group.at("slowest").at("ranks").get<std::vector<int>>();
    const double bandwidth = group.at("bandwidth_gbps");
    if (ranks.size() < 2 || bandwidth <= 0) continue;
    const auto near = std::ranges::count_if(
        ranks, [&](int rank) { return rank / per_domain == ranks.front() / per_domain; });
    groups.push_back(
        {name, static_cast<double>(ranks.size()), static_cast<double>(near), bandwidth});
  }
  return groups;
}

/// The largest group within a domain comes closest to NVLink's rate. Across domains, the group with
/// the fewest members in each is the one that NVLink limits least.
std::string apply_groups(const std::vector<TimedGroup>& groups, Gpu& gpu) {
  std::optional<TimedGroup> within;
  std::optional<TimedGroup> across;
  for (const TimedGroup& group : groups) {
    if (group.near == group.size) {
      if (!within || group.size > within->size) within = group;
    } else if (!across || group.near < across->near) {
      across = group;
    }
  }
  if (within) gpu.nvlink_gb_s = within->bandwidth;
  if (across) {
    const auto& [name, size, near, bandwidth] = *across;
    gpu.network_gb_s = bandwidth * (size - near) / (near * (size - 1));
    gpu.network_is_measured = true;
  }
  const auto origin = [&](const std::optional<TimedGroup>& group) {
    return group ? "measured on the group " + detail::quote(group->name)
                 : "not measured, so as in the GPU's file";
  };
  return fmt::format("NVLink has {:.4g} GB/s ({}), and the network {:.4g} GB/s for each GPU ({})",
                     gpu.nvlink_gb_s, origin(within), gpu.network_gb_s, origin(across));
}

}  // namespace

std::string apply_check_report(const std::filesystem::path& file, Gpu& gpu) try {
  const auto report = nlohmann::json::parse(detail::read_document(file));
  if (!report.at("passed").get<bool>())
    throw SpecError({file.string()}, "this check did not pass", kHowToMeasure);
  const std::vector<TimedGroup> groups = timed_groups(report);
  if (groups.empty())
    throw SpecError({file.string()}, "this check timed no group", "run it without --no-timing");
  std::string note = apply_groups(groups, gpu);
  if (report.at("backend") != "nccl")
    note += ". The check did not use NCCL, so these are not the GPUs' links";
  return note;
} catch (const nlohmann::json::exception& error) {
  throw SpecError({file.string()},
                  "this is not a report of a check: " + detail::excerpt(error.what()),
                  kHowToMeasure);
}

}  // namespace rankmesh::advisor
