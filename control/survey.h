#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/control/tree_rpc.h"

namespace rankmesh::detail {

/// Lets any rank ask a fixed question about the whole job, such as why its call is stuck.
///
/// The question is answered in *rounds*. In a round, a coordinator gathers a report from every
/// rank, decides once, and sends each rank its result. Requests for a round merge on their way up
/// the tree, so ranks that ask at the same time share one. The coordinator is normally rank 0. If
/// the ranks above some rank do not answer, that rank coordinates instead.
class Survey {
 public:
  /// Returns this rank's report. It runs on the event loop.
  using Report = std::function<std::string()>;
  /// Turns all the reports into a result for each rank. It runs on a thread of its own, which may
  /// outlive the Survey, so it must own whatever it uses.
  using Decide = std::function<std::map<int, std::string>(const Replies&)>;
  /// Takes this rank's result of every round, whoever asked for it. It runs on the event loop.
  using Listener = std::function<void(const std::string& result)>;

  /// Listens on `endpoint`, which must stop before this object is destroyed.
  Survey(std::shared_ptr<Endpoint> endpoint, const std::string& topic, Report report, Decide decide,
         Listener listener = {});

  /// Asks for a round, unless one ends within `delay`, and stops asking at the deadline. It does
  /// not wait for the result, and returns how many rounds have ended so far. Any thread may call
  /// it.
  std::int64_t ask(const Deadline& deadline, Duration delay = {});
  /// Calls ask(), waits for the next round to end, and returns this rank's result. Returns nothing
  /// if the deadline passes, and throws if the endpoint has stopped or Decide has thrown. Any
  /// thread but the event loop's may call it.
  std::optional<std::string> next(const Deadline& deadline, Duration delay = {});
  /// Returns this rank's result of the last round, if its report to that round is no older than
  /// `age`. Any thread may call it.
  std::optional<std::string> recent(Duration age);

 private:
  struct Result {
    std::string body;
    std::string error;

    auto fields() { return std::tie(body, error); }
  };

  void request(std::size_t candidate = 0);
  void coordinate();
  void scatter(std::map<int, std::string> results);
  void deliver(const std::string& result);

  std::shared_ptr<Endpoint> endpoint_;
  TreeRpc rpc_;
  std::string request_topic_;
  Decide decide_;
  Listener listener_;
  std::vector<int> candidates_;  // The ranks that this one asks for a round, in order.

  // Only the event loop uses these.
  Deadline::Clock::time_point wanted_until_;
  Deadline::Clock::time_point reported_;
  std::vector<ConnectionPtr> requests_from_below_;
  ConnectionPtr request_;
  bool coordinating_ = false;
  Thread decider_;

  // These change only inside Endpoint::signal().
  std::int64_t rounds_ = 0;
  Result result_;
  Deadline::Clock::time_point result_dates_from_;
};

}  // namespace rankmesh::detail
