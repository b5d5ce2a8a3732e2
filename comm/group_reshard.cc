// Group::plan_reshard, and the plan that it gives.

#include <utility>

#include "rankmesh/comm/group.h"
#include "rankmesh/reshard/resharder.h"

namespace rankmesh {

struct ReshardPlan::State {
  detail::reshard::Inputs inputs;
  std::shared_ptr<detail::reshard::Resharder> resharder;
};

ReshardPlan Group::plan_reshard(const Shards& sources, const Shards& targets,
                                const ReshardOptions& options) const {
  auto state = std::make_shared<ReshardPlan::State>();
  for (const auto& [name, shard] : sources) state->inputs.sources.push_back({name, shard});
  for (const auto& [name, shard] : targets) state->inputs.targets.push_back({name, shard});
  state->resharder = std::make_shared<detail::reshard::Resharder>(impl_, state->inputs, options);
  return ReshardPlan(std::move(state));
}

void ReshardPlan::run(const CallOptions& options) const {
  state_->resharder->run(state_->resharder->inspect(state_->inputs), options);
}

Pending<void> ReshardPlan::run_async(const CallOptions& options) const {
  return Pending<void>(
      state_->resharder->start(state_->resharder->inspect(state_->inputs), options));
}

std::vector<std::string> ReshardPlan::unused_sources() const {
  return state_->resharder->unused_sources();
}

std::int64_t ReshardPlan::bytes_received() const {
  return state_->resharder->bytes_received();
}

std::int64_t ReshardPlan::bytes_sent() const {
  return state_->resharder->bytes_sent();
}

std::int64_t ReshardPlan::bytes_copied() const {
  return state_->resharder->bytes_copied();
}

}  // namespace rankmesh
