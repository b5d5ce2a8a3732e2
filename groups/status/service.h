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

/// The topic on which a process outside the job asks any rank for the job's report. The body says
/// whether to include the mesh. The rank sends empty messages while it is working on the report,
/// and then the report as JSON.
inline constexpr const char* kReportTopic = "report";

/// Returns how long a process may be silent before a report says that it is stopped. Being wrong
/// about that fails no call, so this is shorter than the limit for a verdict.
inline Duration silence_limit_of_status(const Endpoint& endpoint) {
  return Duration(500) * (1 + tree_height(endpoint.world_size()));
}

/// One rank's part in reporting what the job is doing. It answers for this rank when another asks,
/// and gathers all ranks' answers when it is asked for the whole job's report. It answers on
/// library threads, so it works even while the program is blocked.
class StatusService {
 public:
  struct Context {
    Inquiry::Context inquiry;
    std::function<RankReport()> own_report;
    std::function<std::optional<Plan>()> plan;
    /// Adds what the ranks' answers do not hold, such as the spares.
    std::function<void(JobReport&)> complete;
  };

  /// Listens on `endpoint`, which must stop before stop() is called.
  StatusService(std::shared_ptr<Endpoint> endpoint, Context context);

  /// Asks all ranks, and summarises their answers. Throws PeerError if the endpoint stops
  /// meanwhile. Any thread but the event loop's may call it.
  JobReport report(bool with_mesh);
  /// Returns the line of its program that `rank` is at, as RankReport::line() does, or an empty
  /// string if the rank does not answer within a second.
  std::string line_of(GlobalRank rank, const ServedName& function);
  /// Waits for the reports that are being made.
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
