#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "rankmesh/control/deadline.h"
#include "rankmesh/groups/recovery/paxos_message.h"

namespace rankmesh::detail {

/// The Paxos acceptor and learner of one process. It holds what the process has promised, accepted
/// and learned, and it answers proposers whatever the program is doing. Any thread may call it.
///
/// It also holds the *alarm*: the reason why the current generation is ending. Once the alarm is
/// set, the rank fails its calls, so that its program comes to regroup.
class Acceptor {
 public:
  /// `on_alarm` runs, with no lock held, whenever the result of alarm() may have changed. `publish`
  /// runs, with the lock held, before any vote that changes record() is cast.
  Acceptor(int process, RankAssignment first, std::function<void()> on_alarm,
           std::function<void(const VoteRecord&)> publish = {})
      : process(process),
        on_alarm_(std::move(on_alarm)),
        publish_(std::move(publish)),
        in_force_(std::move(first)) {}

  /// Handles a proposer's message, and returns this process's vote. It never waits for other
  /// processes.
  Vote answer(const PaxosMessage& message);
  /// Takes any newer decision or higher ballot from another process's vote. `asked_in` is the
  /// assignment that was in force in the message which that vote answers.
  void learn(const Vote& vote, const RankAssignment& asked_in);
  /// Returns why no more calls can be made in `generation`, or nothing while they still can.
  [[nodiscard]] std::optional<Verdict> alarm(int generation) const;
  [[nodiscard]] VoteRecord record() const;
  /// Marks this process as leaving the job. This cannot be undone.
  void leave();

  // The next four methods are for the one thread that waits for a decision.

  /// From now on, this process's votes carry `intent`. After `deadline` they also say that it is
  /// overdue.
  void start_waiting(const RegroupIntent& intent, const Deadline& deadline);
  void stop_waiting();
  /// Waits for at most `longest`. Returns true, as soon as it is so, if take_decision() has
  /// something to return or throw.
  bool wait(Deadline::Clock::duration longest);
  /// Returns the latest decision, or nothing if it has been returned before. Throws RecoveryError
  /// if the proposer has given up, and AbortedError after leave().
  std::optional<RankAssignment> take_decision();

  /// A snapshot of the acceptor's state.
  struct View {
    RankAssignment in_force;
    Ballot promised;
    std::int64_t messages = 0;  ///< Counts the proposers' messages that it has voted for.
  };
  [[nodiscard]] View view() const;

  const int process;

 private:
  /// These two return whether the alarm may have changed.
  bool adopt(const RankAssignment& assignment);
  bool vote_for(const PaxosMessage& message);
  [[nodiscard]] bool has_news() const;

  std::function<void()> on_alarm_;
  std::function<void(const VoteRecord&)> publish_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  RankAssignment in_force_;
  int taken_ = 0;  // The serial of the last decision that was taken.
  Ballot promised_;
  Ballot accepted_in_;
  std::optional<RankAssignment> accepted_;
  VoteRecord record_;
  std::int64_t messages_ = 0;
  std::optional<Verdict> alarm_;  // It belongs to the generation in force.
  std::optional<std::pair<RegroupIntent, Deadline>> waiting_;
  std::optional<Verdict> given_up_;
  bool is_leaving_ = false;
};

}  // namespace rankmesh::detail
