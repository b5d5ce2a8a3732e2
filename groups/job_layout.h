#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// Holds the plan by which errors and reports describe the job's ranks. That is normally the spec's
/// plan. A framework such as Megatron instead lays out the ranks after the rendezvous, and may do
/// so several times, so the plan can be missing or change. Any thread may use it.
class JobLayout {
 public:
  explicit JobLayout(const Plan& plan) : JobLayout(plan.world_size(), plan) {}
  /// Pass no plan if a framework will lay out the ranks.
  JobLayout(int world_size, std::optional<Plan> plan)
      : world_size(world_size), is_set_by_framework(!plan), plan_(std::move(plan)) {}

  [[nodiscard]] std::optional<Plan> plan() const;
  void replace(std::optional<Plan> plan);
  /// Records where the ranks run after a recovery, so that a replaced rank is described by the host
  /// of its new process.
  void set_real_placement(Placement real);
  /// Returns text such as "rank 5 (tp 1, pp 1)", or just "rank 5" if there is no plan.
  [[nodiscard]] std::string describe(GlobalRank rank) const;

  const int world_size;
  const bool is_set_by_framework;

 private:
  mutable std::mutex mutex_;
  std::optional<Plan> plan_;
  std::optional<Placement> real_;
};

/// Replaces the layout's plan. Rank 0 also prints the new plan's warnings.
void adopt(JobLayout& layout, const Plan& plan, GlobalRank rank);

/// Describes the group of all ranks. Other groups start from a copy of it, which gives them their
/// device and their way to describe ranks.
GroupInfo world_info(const std::shared_ptr<const JobLayout>& layout, GlobalRank rank,
                     at::Device device);

}  // namespace rankmesh::detail
