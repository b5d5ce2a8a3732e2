#pragma once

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
  LiveSession(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job);
  ~LiveSession() override;

  Group make_group(const std::string& name, const Ranks& members,
                   const GroupOptions& options) override;
  void close(bool failure) override;
  std::optional<StoreClient> store() const override { return job_->store; }

 private:
  std::shared_ptr<Job> job_;
  int exceptions_at_start_ = std::uncaught_exceptions();

  std::once_flag closing_;
  std::mutex mutex_;
  bool closed_ = false;
  /// By name, which gives all ranks one order in which to close them.
  std::map<std::string, std::shared_ptr<LiveGroup>> groups_;
};

}  // namespace rankmesh::detail
