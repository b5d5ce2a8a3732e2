#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// The plan that says where a job's ranks sit. It is the spec's, unless a framework lays the ranks
/// out after they have met, which it may do again and again. Any thread may use it.
class JobLayout {
 public:
  explicit JobLayout(const Plan& plan) : JobLayout(plan.world_size(), plan) {}
  JobLayout(int world_size, std::optional<Plan> plan)
      : world_size(world_size), is_set_by_framework(!plan), plan_(std::move(plan)) {}

  [[nodiscard]] std::optional<Plan> plan() const;
  void replace(std::optional<Plan> plan);
  /// After a recovery, so that a rank is described by the process that it is now.
  void set_real_placement(Placement real);
  /// Without a plan, "rank 5".
  [[nodiscard]] std::string describe(GlobalRank rank) const;

  const int world_size;
  const bool is_set_by_framework;

 private:
  mutable std::mutex mutex_;
  std::optional<Plan> plan_;
  std::optional<Placement> real_;
};

/// Replaces the layout's plan, and on rank 0 prints its warnings.
void adopt(JobLayout& layout, const Plan& plan, GlobalRank rank);

/// All ranks as a group, from which the others take their device and their descriptions.
GroupInfo world_info(const std::shared_ptr<const JobLayout>& layout, GlobalRank rank,
                     at::Device device);

}  // namespace rankmesh::detail
