#include "rankmesh/groups/job_layout.h"

#include <algorithm>
#include <utility>

#include "rankmesh/control/log.h"

namespace rankmesh::detail {

std::optional<Plan> JobLayout::plan() const {
  const std::scoped_lock lock(mutex_);
  return plan_;
}

void JobLayout::replace(std::optional<Plan> plan) {
  const std::scoped_lock lock(mutex_);
  plan_ = std::move(plan);
}

void JobLayout::set_real_placement(Placement real) {
  const std::scoped_lock lock(mutex_);
  real_ = std::move(real);
}

std::string JobLayout::describe(GlobalRank rank) const {
  const std::scoped_lock lock(mutex_);
  return plan_ ? plan_->describe(rank, real_ ? *real_ : plan_->placement())
               : describe_plainly(rank);
}

void adopt(JobLayout& layout, const Plan& plan, GlobalRank rank) {
  layout.replace(plan);
  if (rank.value() != 0) return;
  for (const std::string& warning : plan.warnings()) report_warning(warning);
}

GroupInfo world_info(const std::shared_ptr<const JobLayout>& layout, GlobalRank rank,
                     at::Device device) {
  const auto is_planned = [layout, rank](const Ranks& members) {
    const std::optional<Plan> plan = layout->plan();
    return plan && std::ranges::any_of(plan->group_names(), [&](const std::string& name) {
             return plan->group_of(name, rank) == members;
           });
  };
  return {"world",
          Ranks::range(0, layout->world_size),
          rank.value(),
          device,
          [layout](GlobalRank described) { return layout->describe(described); },
          is_planned};
}

}  // namespace rankmesh::detail
