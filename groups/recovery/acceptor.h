#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "rankmesh/control/deadline.h"
#include "rankmesh/groups/recovery/paxos_message.h"

namespace rankmesh::detail {

/// What one process has promised, accepted and learned. It answers whatever its program is doing.
/// Thread-safe.
class Acceptor {
 public:
  /// `on_alarm` runs, with no lock held, whenever alarm() may have changed. `publish` runs, with
  /// the lock held, before a vote that changes record() is cast.
  Acceptor(int process, RankAssignment first, std::function<void()> on_alarm,
           std::function<void(const VoteRecord&)> publish = {})
      : process(process),
        on_alarm_(std::move(on_alarm)),
        publish_(std::move(publish)),
        in_force_(std::move(first)) {}

  /// Never blocks.
  Vote answer(const PaxosMessage& message);
  /// From another's vote on a message in which `asked_in` was in force.
  void learn(const Vote& vote, const RankAssignment& asked_in);
  /// Why no more calls can be made in that generation, once that is so.
  [[nodiscard]] std::optional<Verdict> alarm(int generation) const;
  [[nodiscard]] VoteRecord record() const;
  /// For good.
  void leave();

  // For the one thread that wants a decision.

  void start_waiting(const RegroupIntent& intent, const Deadline& deadline);
  void stop_waiting();
  /// Returns early, and true, if take_decision() has something to say.
  bool wait(Deadline::Clock::duration longest);
  /// The latest decision, unless it was taken before. Throws RecoveryError if the proposer has
  /// given up, and AbortedError after leave().
  std::optional<RankAssignment> take_decision();

  struct View {
    RankAssignment in_force;
    Ballot promised;
    std::int64_t messages = 0;  ///< that proposers have made so far
  };
  [[nodiscard]] View view() const;

  const int process;

 private:
  /// These return whether the alarm has changed.
  bool adopt(const RankAssignment& assignment);
  bool vote_for(const PaxosMessage& message);
  [[nodiscard]] bool has_news() const;

  std::function<void()> on_alarm_;
  std::function<void(const VoteRecord&)> publish_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  RankAssignment in_force_;
  int taken_ = 0;  // the serial
  Ballot promised_;
  Ballot accepted_in_;
  std::optional<RankAssignment> accepted_;
  VoteRecord record_;
  std::int64_t messages_ = 0;
  std::optional<Verdict> alarm_;  // in the generation in force
  std::optional<std::pair<RegroupIntent, Deadline>> waiting_;
  std::optional<Verdict> given_up_;
  bool is_leaving_ = false;
};

}  // namespace rankmesh::detail
