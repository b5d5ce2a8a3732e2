#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "rankmesh/control/describe.h"
#include "rankmesh/control/endpoint.h"

namespace rankmesh::detail {

/// Finds out that some ranks have all come to one point, as they must before a backend connects:
/// backends cannot say who is missing, nor be cancelled. Members report up a tree, and the outcome
/// comes down it. The first failure stands, so a latecomer does not go on alone.
class ConnectBarrier {
 public:
  /// Listens on `endpoint`, which must stop before this is destroyed.
  ConnectBarrier(std::shared_ptr<Endpoint> endpoint, DescribeRank describe);

  /// Returns every member's payload. A `name` serves once on an endpoint. Throws TimeoutError,
  /// PeerError, or AbortedError on `stop`. Thread-safe.
  std::vector<std::string> arrive(const std::string& name, const Ranks& members,
                                  std::string payload, const Deadline& deadline,
                                  const std::stop_token& stop = {});

 private:
  struct Outcome;
  struct State;

  State& state_of(const std::string& name);
  void take_report(const Message& message, const ConnectionPtr& child);
  void advance(const std::string& name);
  void watch_absent(const std::string& name);
  void expire(const std::string& name, Duration timeout);
  void finish(const std::string& name, const Outcome& outcome);

  std::shared_ptr<Endpoint> endpoint_;
  DescribeRank describe_;
  std::map<std::string, std::shared_ptr<State>> states_;  // by name; the loop's own
};

}  // namespace rankmesh::detail
