#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/control/work_queue.h"
#include "rankmesh/groups/status/rank_report.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// From outside the job, to any rank. The body says whether the mesh is wanted. Empty messages come
/// back while the rank is at work, and then the report's JSON.
inline constexpr const char* kReportTopic = "report";

/// A rank's part in telling what the job is doing. It answers for itself, and asks all the others
/// for whoever asks it. None of that runs on the program's threads.
class StatusService {
 public:
  struct Context {
    Inquiry::Context inquiry;
    std::function<RankReport()> own_report;
    std::function<std::optional<Plan>()> plan;
  };

  /// Listens on `endpoint`, which must stop before stop() is called.
  StatusService(std::shared_ptr<Endpoint> endpoint, Context context);

  /// Throws PeerError if the endpoint stops meanwhile.
  JobReport report(bool with_mesh);
  /// See Inquiry::Context.
  std::string line_of(GlobalRank rank);
  void stop();

 private:
  void answer_outsider(const Message& message, const ConnectionPtr& asker);

  std::shared_ptr<Endpoint> endpoint_;
  Context context_;
  TreeRpc rpc_;
  WorkQueue own_reports_{"rankmesh-status"};
  WorkQueue job_reports_{"rankmesh-report"};
};

}  // namespace rankmesh::detail
