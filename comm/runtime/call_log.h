#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// The calls that this rank has launched on the device, and that the other ranks have not yet been
/// found to agree with. There is one log for each sequence that a communicator matches in order:
/// its collectives, or its transfers from one member to another. Thread-safe.
///
/// A call's *position* is the number of calls before it, and so is the same on every member.
class CallLog {
 public:
  /// What the logs of one sequence have in common.
  struct Sequence {
    std::string key;
    Ranks members;  ///< the first decides each round of comparing
  };
  /// The digests from position `first` on.
  struct Digests {
    std::int64_t first = 0;
    std::vector<Digest> digests;
  };

  CallLog(Sequence sequence, int own_index, std::function<void(const Verdict&)> on_disagreement)
      : sequence(std::move(sequence)),
        own_index(own_index),
        on_disagreement(std::move(on_disagreement)) {}

  /// A call that is added several times in a row counts once.
  void add(const std::shared_ptr<Record>& call, Primitive::Kind kind);

  /// How many calls have been added, and how many of those the members agree on.
  [[nodiscard]] std::int64_t size();
  [[nodiscard]] std::int64_t agreed();
  /// The call at that position, unless it has been agreed on or has yet to be made.
  [[nodiscard]] std::shared_ptr<const Record> at(std::int64_t position);
  /// For a round of comparing.
  [[nodiscard]] Digests read_from(std::int64_t position);
  void note_agreed(std::int64_t count);
  /// Whether it has calls to compare, and no round has read it for some time.
  [[nodiscard]] bool is_overdue();

  /// Whether a wait for the device needs a round before it may succeed. A barrier does not count,
  /// since it gives no value. Nor does a call that had finished when an earlier round began, since
  /// every member whose data it used was in that round.
  [[nodiscard]] bool needs_round();
  /// How many calls in a row have finished on the device. Pass it on once a round has ended that
  /// began after this was asked.
  [[nodiscard]] std::int64_t finished();
  void note_round_after(std::int64_t finished);
  /// Whether some call other than a barrier has not been agreed on.
  [[nodiscard]] bool has_open_calls();

  const Sequence sequence;
  const int own_index;  ///< among the members
  const std::function<void(const Verdict&)> on_disagreement;

 private:
  struct Entry {
    Digest digest;
    std::shared_ptr<const Record> call;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;  // from position agreed_ on
  std::int64_t agreed_ = 0;
  std::int64_t last_id_ = 0;
  std::int64_t end_of_values_ = 0;  // one past the last call that is no barrier
  std::int64_t covered_ = 0;        // had finished before a round began
  Deadline::Clock::time_point last_read_;
};

}  // namespace rankmesh::detail
