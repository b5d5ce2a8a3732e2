#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/rpc/agent.h"
#include "rankmesh/comm/runtime/call_log.h"

namespace rankmesh::detail {

/// Compares the CallLogs of a sequence between its members, away from the threads that launch.
/// Nothing here blocks. Thread-safe.
///
/// The members form a tree. A request for a *round* goes up it, and requests that meet are merged.
/// The first member then collects the digests of all, merged on their way up, and sends the outcome
/// down. A round takes each log as it is, and so never waits for a member's program.
class CallComparer : public std::enable_shared_from_this<CallComparer> {
 public:
  struct Outcome {
    std::int64_t agreed = 0;         ///< every member has made this many calls, and all agree
    bool has_lost_member = false;    ///< one has closed or died, so no more can be agreed on
    std::optional<Verdict> verdict;  ///< if they disagree

    auto fields() { return std::tie(agreed, has_lost_member, verdict); }
  };
  using Done = std::function<void(const Outcome&)>;

  /// Call it before any peer can ask.
  void answer_queries(const std::shared_ptr<RpcAgent>& rpc);
  /// The log is found by its key for as long as it lives.
  void add(const std::shared_ptr<CallLog>& log);

  /// Calls `done` after a round that begins later than this call, or once all that the log has now
  /// is agreed on. The log has heard the outcome by then.
  void request(CallLog& log, Done done);
  /// Whether this rank is waiting for a round of that log.
  [[nodiscard]] bool is_busy_with(const CallLog& log);

  /// How many calls all logs have been given, and that number when they last needed no round.
  std::atomic<std::int64_t> calls_logged = 0, calls_covered = 0;

 private:
  struct Place;
  struct Findings;
  struct Request {
    std::int64_t wanted;  ///< it is also served once this many calls are agreed on
    Done done;
  };
  using Found = std::function<void(Findings)>;

  std::shared_ptr<CallLog> find(const std::string& key);
  void query(const Place& to, const char* name, std::string body, RpcAgent::Answered answered);
  void request(const Place& own, Request request);
  void begin_round(const Place& own);
  void decide(const Place& own, const Findings& findings, const Done& done);
  /// Of the subtree: the digests from `position` on, or else the declarations at that position.
  void collect(const Place& own, std::int64_t position, bool declarations, Found found);
  void spread(const Place& own, const Outcome& outcome);
  void hear(const std::string& key, const Outcome& outcome);

  std::mutex mutex_;
  std::weak_ptr<RpcAgent> rpc_;
  std::map<std::string, std::weak_ptr<CallLog>> logs_;
  /// By key, while a round is under way: the requests that came too late for it.
  std::map<std::string, std::vector<Request>> waiting_;
};

}  // namespace rankmesh::detail
