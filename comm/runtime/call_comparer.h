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

/// Checks that the members of a group have launched the same calls on the device, by comparing
/// their CallLogs. The work happens off the threads that launch. No method blocks, and any thread
/// may call them.
///
/// The members form a tree. A request for a *round* of comparing goes up the tree, and requests
/// that meet on the way are merged. The first member then collects everyone's digests, which are
/// merged on their way up, and sends the outcome down. A round reads each log as it is at that
/// moment, so it never waits for a member's program.
class CallComparer : public std::enable_shared_from_this<CallComparer> {
 public:
  struct Outcome {
    std::int64_t agreed = 0;  ///< Every member has made this many calls, and they agree on them.
    bool has_lost_member = false;    ///< A member has closed or died, so no more can be agreed on.
    std::optional<Verdict> verdict;  ///< It is set if the members disagree.

    auto fields() { return std::tie(agreed, has_lost_member, verdict); }
  };
  using Done = std::function<void(const Outcome&)>;

  /// Starts answering the other ranks. Call it before any of them can reach this rank.
  void answer_queries(const std::shared_ptr<RpcAgent>& rpc);
  /// Lets the other members find the log by its key, for as long as the log lives.
  void add(const std::shared_ptr<CallLog>& log);

  /// Calls `done` after a round that begins later than this call, or as soon as everything that is
  /// in the log now has been agreed on. By then the log has been given the outcome.
  void request(CallLog& log, Done done);
  /// Returns whether this rank is waiting for a round on that log.
  [[nodiscard]] bool is_busy_with(const CallLog& log);

  /// The first counts the calls that have been added to any log. The second is what that count was
  /// when no log needed a round. While the two are equal, there is nothing to compare.
  std::atomic<std::int64_t> calls_logged = 0, calls_covered = 0;

 private:
  using Place = CallLog::Place;
  struct Findings;
  struct Request {
    std::int64_t wanted;  ///< The request is also satisfied once this many calls are agreed on.
    Done done;
  };
  using Found = std::function<void(Findings)>;

  std::shared_ptr<CallLog> find(const std::string& key);
  void query(const Place& to, const char* name, std::string body, RpcAgent::Answered answered);
  void request(const Place& own, Request request);
  void begin_round(const Place& own);
  void decide(const Place& own, const Findings& findings, const Done& done);
  /// Collects from this member's subtree either the digests from `position` on or, with
  /// `declarations`, what each member passed to the call at that position.
  void collect(const Place& own, std::int64_t position, bool declarations, Found found);
  void spread(const Place& own, const Outcome& outcome);
  void hear(const std::string& key, const Outcome& outcome);

  std::mutex mutex_;
  std::weak_ptr<RpcAgent> rpc_;
  std::map<std::string, std::weak_ptr<CallLog>> logs_;
  /// For each log that has a round under way, the requests that came too late for that round.
  std::map<std::string, std::vector<Request>> waiting_;
};

}  // namespace rankmesh::detail
