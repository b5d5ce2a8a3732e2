#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "rankmesh/comm/group.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// What a built collection owns: one rank's groups in one job. Copies of the collection share it.
class Session {
 public:
  Session(Plan plan, GlobalRank rank, at::Device device)
      : plan(std::move(plan)), rank(rank), device(device) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  /// Makes a group that holds this rank. Nothing is connected.
  virtual Group make_group(const std::string& name, const Ranks& members,
                           const GroupOptions& options) = 0;
  virtual void set_checks(RuntimeSpec::Checks checks) = 0;
  virtual RuntimeSpec::Checks checks() = 0;
  /// Idempotent, and never throws. After a `failure`, unfinished calls are cut short.
  virtual void close(bool failure) = 0;

  const Plan plan;
  const GlobalRank rank;
  const at::Device device;
};

}  // namespace rankmesh::detail
