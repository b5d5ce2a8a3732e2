#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/comm/core/deadline.h"
#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/trace.h"
#include "rankmesh/comm/trace/status.h"

namespace rankmesh::detail {

class Ticket;

/// One rank's calls: the last kTraceLength for the user, and those in flight for its peers'
/// verdicts. Groups are told apart by the address of their GroupInfo. Thread-safe.
class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  /// Whether the rank could be making progress by itself.
  struct Activity {
    int busy_streams = 0;  ///< that have a call in flight
    int waiting_threads = 0;
  };

  explicit Recorder(GlobalRank self) : self_(self) {}

  /// A call of the operation "connect" waits like the stream's next, but takes no number.
  std::shared_ptr<Ticket> open(const std::shared_ptr<const GroupInfo>& group, const Call& call,
                               const Deadline& deadline, bool timed);

  /// `call` names the operation that failed, and is empty for an abort.
  void note_failure(const GroupInfo& group, const std::string& call, const Verdict& verdict);
  void note_closing();

  [[nodiscard]] std::vector<TraceEntry> trace(const GroupInfo& group) const;
  void reset(const GroupInfo& group);
  [[nodiscard]] RankStatus status() const;
  [[nodiscard]] Activity activity() const;

 private:
  friend class Ticket;
  struct Record;
  struct Stream {
    std::int64_t entered = 0;
    std::shared_ptr<const Record> last;
  };

  GlobalRank self_;
  mutable std::mutex mutex_;
  std::int64_t last_id_ = 0;
  std::deque<std::shared_ptr<Record>> ring_;
  std::map<std::int64_t, std::shared_ptr<Record>> open_;
  std::map<std::pair<const GroupInfo*, std::optional<Route>>, Stream> streams_;
  bool closed_ = false;
  std::set<std::string> failed_groups_;
  std::optional<RankStatus::Failure> failure_;
};

/// A call in flight, and its deadline. The call ends with close(), or else with its ticket.
class Ticket {
 public:
  /// While it lives, the calling thread counts as blocked in the call.
  class Waiting {
   public:
    explicit Waiting(const Ticket& ticket);
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    ~Waiting();

   private:
    Recorder::Record& record_;
  };

  Ticket(std::shared_ptr<Recorder> recorder, std::shared_ptr<Recorder::Record> record,
         const Deadline& deadline);
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket() { close(); }

  [[nodiscard]] std::int64_t id() const;
  [[nodiscard]] std::string_view operation() const;
  [[nodiscard]] bool timed() const;
  /// "tp all_reduce #12"
  [[nodiscard]] std::string name() const;
  [[nodiscard]] const Deadline& deadline() const { return deadline_; }

  /// The rank depends on the call, though no thread is known to be blocked in it.
  void mark_awaited() const;
  /// Time measured on a device, which then stands in place of the host's.
  void add_device_time(std::chrono::nanoseconds time) const;
  /// Only the first has an effect.
  void close(bool failed = false) const;

 private:
  std::shared_ptr<Recorder> recorder_;
  std::shared_ptr<Recorder::Record> record_;
  Deadline deadline_;
};

/// The tag of the route that stands for remote calls to a peer.
inline constexpr int kRemoteCallTag = -1;

}  // namespace rankmesh::detail
