#include "rankmesh/cli/check_command.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/cli/check_report.h"
#include "rankmesh/cli/measure.h"
#include "rankmesh/cli/verify.h"
#include "rankmesh/control/encoding.h"
#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::cli {
namespace {

/// What one rank found when it checked one of its groups.
struct GroupResult {
  std::optional<std::string> fault;
  std::optional<std::string> shadow_fault;
  std::optional<std::string> backend;
  Speed speed;

  auto fields() {
    return std::tie(fault, shadow_fault, backend, speed.latency_us, speed.bandwidth_gbps);
  }
};

/// Every rank calls this, even one without such a group, so that the traffic of one kind of group
/// does not slow down the next kind.
GroupResult examine(const ProcessGroupCollection& pgs, const std::string& name,
                    std::optional<std::int64_t> bytes) {
  GroupResult found;
  const std::optional<Ranks> members = pgs.plan().group_of(name, pgs.rank());
  if (members) {
    // Point-to-point links connect pair by pair, so they are tested only in the groups where jobs
    // use them.
    const std::string own = name.substr(name.rfind('.') + 1);
    const bool with_links = own == "pp" || own == "pipe" || own == "cp" || own == "ring";
    found.fault = verify(pgs[name], members->to_vector(), pgs.rank(), with_links);
    found.shadow_fault = verify(pgs[name].cpu(), members->to_vector(), pgs.rank(), with_links);
    found.backend = pgs[name].backend_name();
  }
  pgs.world().cpu().barrier();
  if (bytes && members && members->size() > 1) found.speed = measure(pgs[name], *bytes);
  return found;
}

std::optional<KindReport::Timing> summarize_speeds(const Plan& plan, const std::string& name,
                                                   const std::vector<GroupResult>& by_rank) {
  std::vector<std::pair<Speed, Ranks>> groups;
  plan.for_each_group(name, [&](const Ranks& members) {
    Speed worst = by_rank[members[0].value()].speed;
    for (const GlobalRank member : members) {
      const Speed& speed = by_rank[member.value()].speed;
      worst = {std::max(worst.latency_us, speed.latency_us),
               std::min(worst.bandwidth_gbps, speed.bandwidth_gbps)};
    }
    if (members.size() > 1) groups.emplace_back(worst, members);
  });
  if (groups.empty()) return std::nullopt;
  const auto median_by = [&](double Speed::* field) {
    std::ranges::sort(groups, {}, [&](const auto& group) { return group.first.*field; });
    return groups[groups.size() / 2].first.*field;
  };
  const Speed median{median_by(&Speed::latency_us), median_by(&Speed::bandwidth_gbps)};
  return KindReport::Timing{median, groups.front().first, groups.front().second};
}

KindReport summarize_kind(const Plan& plan, const std::string& name,
                          const std::vector<GroupResult>& by_rank, bool timed) {
  KindReport report{name, plan.summary(name)};
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const GroupResult& found = by_rank[rank];
    if (found.backend) report.backends.insert(*found.backend);
    if (found.fault && !report.fault)
      report.fault = fmt::format("{} on rank {}", *found.fault, rank);
    if (found.shadow_fault && !report.shadow_fault)
      report.shadow_fault = fmt::format("{} on rank {}", *found.shadow_fault, rank);
  }
  if (timed) report.timing = summarize_speeds(plan, name, by_rank);
  return report;
}

}  // namespace

bool check_job(const Spec& spec, const CheckOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  const ProcessGroupCollection pgs = ProcessGroupCollection::Builder(spec).build();
  const Plan& plan = pgs.plan();
  const bool reports = pgs.rank() == GlobalRank(0);
  CheckReport report{.launcher = options.launcher,
                     .bytes = options.bytes.value_or(pgs.device().is_cpu() ? 1 << 20 : 32 << 20)};

  std::vector<std::string> names = plan.group_names();
  std::erase_if(names, [&](const std::string& name) {
    const bool is_alias_of_node =
        plan.owner_of(name).ends_with("node") && plan.owner_of(name) != name;
    return plan.summary(name).count == 0 || (is_alias_of_node && !spec.cluster.ranks_per_domain);
  });
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (reports) fmt::print(stderr, "checking {} ({} of {})\n", names[i], i + 1, names.size());
    const auto bytes = options.timed ? std::optional(report.bytes) : std::nullopt;
    std::vector<GroupResult> by_rank;
    for (const auto& each :
         pgs.world().cpu().gather_object(detail::encode(examine(pgs, names[i], bytes)), 0))
      by_rank.push_back(detail::decode<GroupResult>(each));
    if (reports) report.kinds.push_back(summarize_kind(plan, names[i], by_rank, options.timed));
  }
  report.backend = pgs.world().backend_name();
  if (options.timed) {
    if (reports) fmt::print(stderr, "timing the ranks in pairs\n");
    report.slow = find_slow_ranks(pgs, report.bytes);
    report.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  if (reports && options.json) print_report_json(plan, report);
  if (reports && !options.json) print_report(plan, report);
  std::fflush(stdout);
  return pgs.world().cpu().broadcast_object(report.passed(), 0);
}

}  // namespace rankmesh::cli
