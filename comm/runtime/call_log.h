#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// The calls that this rank has launched on the device, and that have not yet been found to agree
/// with the other members' calls. A communicator matches calls in order within a *sequence*, which
/// is either its collectives or the transfers from one member to another. Each sequence has its own
/// log. Any thread may use it.
///
/// A call's *position* is the number of calls before it, and so is the same on every member.
class CallLog {
 public:
  /// A member's place in a sequence. The key and the members are the same on all members.
  struct Place {
    std::string key;
    Ranks members;  ///< The first of them decides each round of comparing.
    int index = 0;  ///< This member's index among them.

    auto fields() { return std::tie(key, members, index); }
    void validate() const {
      if (index < 0 || index >= members.size()) throw MalformedMessage("it is for no member");
    }
  };

  CallLog(Place place, std::function<void(const Verdict&)> on_disagreement)
      : place(std::move(place)), on_disagreement(std::move(on_disagreement)) {}

  /// A call that is added several times in a row counts once.
  void add(const std::shared_ptr<Record>& call, Primitive::Kind kind);

  /// These return how many calls have been added, and on how many of those the members agree.
  [[nodiscard]] std::int64_t size();
  [[nodiscard]] std::int64_t agreed();
  /// Returns the call at that position, or null if it has been agreed on or has not been made yet.
  [[nodiscard]] std::shared_ptr<const Record> at(std::int64_t position);
  /// A round of comparing reads the log with the first of these, and reports back with the second.
  /// read_from() returns the position at which its digests begin, and the digests.
  [[nodiscard]] std::pair<std::int64_t, std::vector<Digest>> read_from(std::int64_t position);
  void note_agreed(std::int64_t count);
  /// Returns whether the log has calls to compare, and no round has read it for some time.
  [[nodiscard]] bool is_overdue();

  /// Returns whether a wait for the device must see a round end before it may succeed. A barrier
  /// needs none, since it produces no value. A call that had finished when an earlier round began
  /// needs none either, since every member whose data it used had logged it by that round.
  [[nodiscard]] bool needs_round();
  /// Returns how many calls, counted from the first, have finished on the device. Read it before
  /// you request a round, and pass it to note_round_after() when that round has ended.
  [[nodiscard]] std::int64_t finished();
  void note_round_after(std::int64_t finished);
  /// Returns whether any call other than a barrier has not been agreed on.
  [[nodiscard]] bool has_open_calls();

  const Place place;  ///< This rank's place in the log's sequence.
  const std::function<void(const Verdict&)> on_disagreement;

 private:
  struct Entry {
    Digest digest;
    std::shared_ptr<const Record> call;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;  // They begin at position agreed_.
  std::int64_t agreed_ = 0;
  std::int64_t last_id_ = 0;
  std::int64_t end_of_values_ = 0;  // The position after the last call that is not a barrier.
  std::int64_t covered_ = 0;        // So many calls had finished before some round began.
  Deadline::Clock::time_point last_read_;
};

}  // namespace rankmesh::detail
