#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "rankmesh/comm/live/job.h"
#include "rankmesh/groups/session.h"

namespace rankmesh::detail {

class LiveGroup;

/// A session whose groups communicate, over the job's transports.
class LiveSession final : public Session {
 public:
  /// `leave` runs last in close(), and is told whether anything failed.
  LiveSession(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job,
              std::function<void(bool failure)> leave);
  ~LiveSession() override;

  Group make_group(const std::string& name, const Ranks& members,
                   const GroupOptions& options) override;
  void set_checks(RuntimeSpec::Checks checks) override;
  RuntimeSpec::Checks checks() override;
  void close(bool failure) override;

 private:
  std::shared_ptr<Job> job_;
  std::function<void(bool)> leave_;
  std::shared_ptr<const Mesh> mesh_;
  int exceptions_at_start_ = std::uncaught_exceptions();

  std::mutex mutex_;
  bool closed_ = false;
  /// By name, which gives all ranks one order in which to close them.
  std::map<std::string, std::shared_ptr<LiveGroup>> groups_;
};

}  // namespace rankmesh::detail
