#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "rankmesh/control/describe.h"
#include "rankmesh/control/endpoint.h"
#include "rankmesh/control/tree.h"

namespace rankmesh::detail {

/// A barrier that the members of a group pass before a backend connects them. It is needed because
/// a backend's own setup can neither say who is missing nor be cancelled.
///
/// Members report up a tree, and the outcome travels back down. A barrier that has failed stays
/// failed, so a member that arrives late gets the same error and does not connect alone.
class ConnectBarrier {
 public:
  using Payloads = std::map<int, std::string>;  // By the member's index.

  /// Listens on `endpoint`, which must stop before this object is destroyed.
  ConnectBarrier(std::shared_ptr<Endpoint> endpoint, DescribeRank describe);

  /// Waits until all `members` have arrived at the barrier called `name`, and returns their
  /// payloads in the order of `members`. Each name may be used only once on an endpoint.
  ///
  /// Throws TimeoutError if a member has not arrived by the deadline, PeerError if one is lost, and
  /// AbortedError if `stop` is requested. Any thread but the event loop's may call it.
  std::vector<std::string> arrive(const std::string& name, const Ranks& members,
                                  std::string payload, const Deadline& deadline,
                                  const std::stop_token& stop = {});

 private:
  struct Outcome {
    std::string failure;  ///< Empty if all members have arrived.
    bool timed_out = false;
    Payloads payloads;

    auto fields() { return std::tie(failure, timed_out, payloads); }
  };

  struct State {
    Payloads payloads;
    std::vector<ConnectionPtr> children;
    ConnectionPtr parent;
    std::vector<ConnectionPtr> watched;
    std::optional<Outcome> failure;

    // These are set once this rank has arrived.
    Ranks members;
    std::vector<Subtree> path;
    std::shared_ptr<std::optional<Outcome>> caller;
  };

  /// These run on the event loop.
  void take_report(const Message& message, const ConnectionPtr& child);
  void advance(const std::string& name);
  void watch_absent(const std::string& name);
  void expire(const std::string& name, Duration timeout);
  void finish(const std::string& name, const Outcome& outcome);

  std::shared_ptr<Endpoint> endpoint_;
  DescribeRank describe_;
  std::map<std::string, State> states_;  // By name. Only the event loop uses it.
};

}  // namespace rankmesh::detail
