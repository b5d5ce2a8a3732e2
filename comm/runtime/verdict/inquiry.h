#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "rankmesh/comm/runtime/verdict/analysis.h"
#include "rankmesh/control/survey.h"

namespace rankmesh::detail {

/// The group and the name of a served function. Both are empty to mean no function.
using ServedName = std::pair<std::string, std::string>;

/// Finds out why this rank's calls wait. It surveys the statuses of all ranks, and each rank gets
/// back the verdicts on its own calls.
class Inquiry {
 public:
  struct Context {
    DescribeRank describe;
    std::optional<GlobalRank> store_host;
    /// It runs on the event loop, whenever any rank of the job asks.
    std::function<RankStatus()> own_status;
    /// Returns the encoded status with which a rank closed, or nothing if it did not close. It
    /// throws Error if the store cannot tell.
    std::function<std::optional<std::string>(int rank)> last_status;
    /// Returns where a rank is, such as "data.py:12 in load". The text is empty if that cannot be
    /// found out within a second or two. If the rank is running the served `function`, the line is
    /// that function's.
    std::function<std::string(GlobalRank, const ServedName& function)> line_of;
  };

  /// Decodes the `replies`, each of which holds a rank's status.
  static JobStatus job_status(const Replies& replies, const Context& context);
  /// Returns the verdicts on all calls. One that blames a late rank ends with that rank's source
  /// line, which is in the served function if the rank is late in returning from one.
  static Verdicts judge(const JobStatus& job, const Context& context);

  Inquiry(const std::shared_ptr<Endpoint>& endpoint, const Context& context);

  /// Returns the verdict on this rank's open call with that id. It never throws.
  Verdict investigate(std::int64_t call);

 private:
  Duration patience_;
  Survey survey_;
};

}  // namespace rankmesh::detail
