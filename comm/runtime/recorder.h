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

/// The flight recorder of one rank. It keeps the last kTraceLength calls for the user's trace, and
/// all calls in flight for the verdicts. RankStatus explains what a *stream* of calls is. Any
/// thread may use this class.
class Recorder {
 public:
  /// Tells whether the rank could be making progress by itself.
  struct Activity {
    int busy_streams = 0;       ///< The streams that have a call in flight which is not parked.
    int standing_receives = 0;  ///< How many of those only receive, with nobody waiting.
    int waiting_threads = 0;
  };

  /// The call in flight that has held this rank up for longest.
  struct Wait {
    std::int64_t id = 0;
    std::string name;  ///< A text such as "tp.all_reduce #12".
    Duration age;
    Duration usual;  ///< How long the slower of its stream's recent calls have taken.
  };

  /// The calls that the recorder still holds, in the order in which they started.
  struct History {
    std::vector<std::shared_ptr<const Record>> calls;
    Deadline::Clock::time_point generation_began;
  };

  /// Records the call. It gets the next number in its stream, unless it is upkeep such as
  /// connecting.
  void add(const std::shared_ptr<Record>& record);

  /// Records that the group has failed. `call` names the call that failed, and is empty for an
  /// abort.
  void note_failure(const GroupInfo& group, const std::string& call, const Verdict& verdict);
  void note_closing(bool after_failure);
  /// Forgets the failures, and counts every stream from the start.
  void note_generation(int generation);
  /// Returns the verdict on the first call that failed in this generation.
  [[nodiscard]] Verdict first_verdict() const;
  /// Call this when a group is closed for good, since another may then take its name.
  void forget(const std::string& group);

  /// Returns the recent calls of one group, or of all groups if `group` is null.
  [[nodiscard]] std::vector<TraceEntry> trace(const GroupInfo* group) const;
  /// Returns the recent calls on the device, oldest first. reset() does not affect it.
  [[nodiscard]] DeviceCalls calls_on_device() const;
  void reset(const GroupInfo& group);
  [[nodiscard]] RankStatus status() const;
  [[nodiscard]] Activity activity() const;
  [[nodiscard]] std::optional<Wait> longest_wait() const;
  /// reset() does not affect the result.
  [[nodiscard]] History history() const;
  /// Returns the times of all calls so far.
  [[nodiscard]] WaitLedger ledger() const;

  /// Switches on the timing of device work for that long. Returns false if it was already on.
  bool time_devices_for(Duration span);
  [[nodiscard]] bool times_devices_at(Deadline::Clock::time_point time) const {
    return time < timing_until_.load();
  }

 private:
  struct Stream {
    std::int64_t started = 0;
    /// It is not kept for a route with a tag, since a program may use each tag only once.
    std::shared_ptr<Record> last;
  };

  mutable std::mutex mutex_;
  std::int64_t last_id_ = 0;
  std::deque<std::shared_ptr<Record>> ring_;
  std::vector<std::shared_ptr<Record>> open_;  // Some of them may have closed since.
  std::unordered_map<std::string, std::map<std::optional<Route>, Stream>> streams_;  // by group
  // For each group, the last id that its trace hides.
  std::map<std::string, std::int64_t> reset_at_;
  WaitLedger ledger_;  // It covers the calls that have left the ring, which are almost surely over.
  std::atomic<Deadline::Clock::time_point> timing_until_;
  Deadline::Clock::time_point generation_began_ = Deadline::Clock::now();
  RankStatus own_status_;  // The rank's status, without its calls and streams.
};

/// Returns whether a peer that closed with this status had successfully done its part in the call.
bool took_part_in(const RankStatus& peer, const Record& record);

}  // namespace rankmesh::detail
