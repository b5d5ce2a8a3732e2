#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/control/tree_rpc.h"

namespace rankmesh::detail {

/// A question to the whole job, which any rank may want answered.
///
/// Requests merge on their way up the tree, so ranks that ask together share one round. In a round,
/// the coordinator gathers every rank's report, decides once, and sends each rank its result. That
/// is rank 0 or, where the ranks above it do not answer, the first that a request comes to.
class Survey {
 public:
  /// Runs on the event loop.
  using Report = std::function<std::string()>;
  /// Gives results by rank. It runs on a thread of its own, and must own whatever it uses.
  using Decide = std::function<std::map<int, std::string>(const Replies&)>;
  /// Runs on the event loop with this rank's result of every round, whoever asked for that round.
  using Listener = std::function<void(const std::string& result)>;

  /// Listens on `endpoint`, which must stop before this is destroyed.
  Survey(std::shared_ptr<Endpoint> endpoint, const std::string& topic, Report report, Decide decide,
         Listener listener = {});

  /// Asks for a round, unless one ends within `delay`, and gives up asking at the deadline. It does
  /// not wait for the result. Returns how many rounds have ended so far. Thread-safe.
  std::int64_t ask(const Deadline& deadline, Duration delay = {});
  /// This rank's result of the next round to end, which it asks for unless one ends within `delay`.
  /// Nothing, at the deadline. Throws if the endpoint or the decision has failed. Thread-safe.
  std::optional<std::string> next(const Deadline& deadline, Duration delay = {});
  /// Of the last round, if this rank's report to it is no older than `age`.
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
  std::vector<int> candidates_;  // whom this rank asks for a round, in order

  // The loop's own.
  Deadline::Clock::time_point wanted_until_;
  Deadline::Clock::time_point reported_;
  std::vector<ConnectionPtr> requests_from_below_;
  ConnectionPtr request_;
  bool coordinating_ = false;
  Thread decider_;

  // Changed by the endpoint's signal().
  std::int64_t rounds_ = 0;
  Result result_;
  Deadline::Clock::time_point result_dates_from_;
};

}  // namespace rankmesh::detail
