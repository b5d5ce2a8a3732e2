#pragma once

#include <functional>
#include <memory>

#include "rankmesh/comm/runtime/verdict/analysis.h"
#include "rankmesh/control/survey.h"

namespace rankmesh::detail {

/// How ranks find out why they wait: a survey of their statuses, whose results are their verdicts.
class Inquiry {
 public:
  struct Context {
    DescribeRank describe;
    std::optional<GlobalRank> store_host;
    /// Runs on the event loop, whenever some rank of the job asks.
    std::function<RankStatus()> own_status;
    /// The encoded status with which a rank closed, if it did. Throws Error if that cannot be told.
    std::function<std::optional<std::string>(int rank)> last_status;
    /// "data.py:12 in load", or nothing if that cannot be told within a second or two.
    std::function<std::string(GlobalRank)> line_of;
  };

  /// `replies` hold encoded statuses.
  static JobStatus job_status(const Replies& replies, const Context& context);
  /// The verdicts on the job, each of which ends with the line of the rank that is late.
  static Verdicts judge(const JobStatus& job, const Context& context);

  Inquiry(const std::shared_ptr<Endpoint>& endpoint, const Context& context);

  /// The verdict on this rank's open call with that id. Never throws.
  Verdict investigate(std::int64_t call);

 private:
  Duration patience_;
  Survey survey_;
};

}  // namespace rankmesh::detail
