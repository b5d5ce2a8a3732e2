#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/runtime/verdict/status.h"

namespace rankmesh::detail {

/// One rank's calls: the last kTraceLength for the user, and those in flight for its peers'
/// verdicts. Thread-safe.
class Recorder {
 public:
  /// Whether the rank could be making progress by itself.
  struct Activity {
    int busy_streams = 0;  ///< that have a call in flight
    int waiting_threads = 0;
  };

  /// Numbers it. Connecting waits like the stream's next call, but takes no number.
  void add(const std::shared_ptr<Record>& record);

  /// `call` names the operation that failed, and is empty for an abort.
  void note_failure(const GroupInfo& group, const std::string& call, const Verdict& verdict);
  void note_closing();
  /// Forgets the failures, and counts every stream from the start.
  void note_generation(int generation);
  /// The group is closed for good, and another may take its name.
  void forget(const std::string& group);

  [[nodiscard]] std::vector<TraceEntry> trace(const GroupInfo& group) const;
  void reset(const GroupInfo& group);
  [[nodiscard]] RankStatus status() const;
  [[nodiscard]] Activity activity() const;
  /// How many calls the group has started on the route.
  [[nodiscard]] std::int64_t started(const std::string& group, const Route& route) const;

 private:
  struct Stream {
    std::int64_t started = 0;
    std::shared_ptr<Record> last;  ///< not kept for a tag, since a program may use each only once
  };

  mutable std::mutex mutex_;
  std::int64_t last_id_ = 0;
  std::deque<std::shared_ptr<Record>> ring_;
  std::vector<std::shared_ptr<Record>> open_;  // and some that have closed since
  std::map<std::string, std::map<std::optional<Route>, Stream>> streams_;  // by group
  RankStatus standing_;  // all but its calls and streams
};

}  // namespace rankmesh::detail
