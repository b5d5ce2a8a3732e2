#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/runtime/verdict/status.h"
#include "rankmesh/comm/runtime/wait_ledger.h"

namespace rankmesh::detail {

/// One rank's calls: the last kTraceLength for the user, and those in flight for its peers'
/// verdicts. Thread-safe.
class Recorder {
 public:
  /// Whether the rank could be making progress by itself.
  struct Activity {
    int busy_streams = 0;       ///< that have a call in flight, which is not parked
    int standing_receives = 0;  ///< those of them that only receive, while nobody waits
    int waiting_threads = 0;
  };

  /// The call in flight that has held this rank up for longest.
  struct Wait {
    std::int64_t id = 0;
    std::string name;  ///< such as "tp.all_reduce #12"
    Duration age;
    Duration usual;  ///< what the longer of its stream's recent calls have taken
  };

  /// Numbers it, unless it is upkeep.
  void add(const std::shared_ptr<Record>& record);

  /// `call` names the operation that failed, and is empty for an abort.
  void note_failure(const GroupInfo& group, const std::string& call, const Verdict& verdict);
  void note_closing(bool after_failure);
  /// Forgets the failures, and counts every stream from the start.
  void note_generation(int generation);
  /// On the first call of this generation that failed.
  [[nodiscard]] Verdict first_verdict() const;
  /// The group is closed for good, and another may take its name.
  void forget(const std::string& group);

  /// Of one group or, with null, of all.
  [[nodiscard]] std::vector<TraceEntry> trace(const GroupInfo* group) const;
  /// The oldest first, whatever has been reset.
  [[nodiscard]] DeviceCalls calls_on_device() const;
  void reset(const GroupInfo& group);
  [[nodiscard]] RankStatus status() const;
  [[nodiscard]] Activity activity() const;
  [[nodiscard]] std::optional<Wait> longest_wait() const;
  /// With every call so far.
  [[nodiscard]] WaitLedger ledger() const;

  /// Has work on the device timed for that long. Returns whether it was not being timed already.
  bool time_devices_for(Duration span);
  [[nodiscard]] bool times_devices_at(Deadline::Clock::time_point time) const {
    return time < timing_until_.load();
  }

 private:
  struct Stream {
    std::int64_t started = 0;
    std::shared_ptr<Record> last;  ///< not kept for a tag, since a program may use each only once
  };

  mutable std::mutex mutex_;
  std::int64_t last_id_ = 0;
  std::deque<std::shared_ptr<Record>> ring_;
  std::vector<std::shared_ptr<Record>> open_;  // and some that have closed since
  std::unordered_map<std::string, std::map<std::optional<Route>, Stream>> streams_;  // by group
  std::map<std::string, std::int64_t> reset_at_;  // by group: the last id that its trace hides
  WaitLedger ledger_;  // of the calls that have left the ring, and are almost surely over
  std::atomic<Deadline::Clock::time_point> timing_until_;
  RankStatus standing_;  // all but its calls and streams
};

/// Whether a peer that closed with this status had done its part in the call, and without failing.
bool took_part_in(const RankStatus& peer, const Record& record);

}  // namespace rankmesh::detail
