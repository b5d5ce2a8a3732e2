#pragma once

#include <atomic>
#include <string>

#include "rankmesh/comm/control/store_client.h"
#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/group.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// All ranks of the plan as a group, from which the others take their device and their
/// descriptions.
GroupInfo whole_job(const Plan& plan, GlobalRank rank, at::Device device);

/// What a built collection owns: one rank's groups in one job. Copies of the collection share it.
class Session {
 public:
  Session(Plan plan, GlobalRank rank, at::Device device)
      : plan(std::move(plan)),
        rank(rank),
        device(device),
        checks(this->plan.spec().runtime.checks) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  /// Makes a group that holds this rank. Nothing is connected.
  virtual Group make_group(const std::string& name, const Ranks& members,
                           const GroupOptions& options) = 0;
  /// Idempotent, and never throws. After a `failure`, unfinished calls are cut short.
  virtual void close(bool failure) = 0;

  [[nodiscard]] virtual std::optional<StoreClient> store() const { return std::nullopt; }

  [[nodiscard]] GroupInfo group_info(const std::string& name, const Ranks& members) const;

  const Plan plan;
  const GlobalRank rank;
  const at::Device device;
  /// What new groups start with.
  std::atomic<RuntimeSpec::Checks> checks;
  std::atomic<bool> timing = false;
};

}  // namespace rankmesh::detail
