#pragma once

#include <signal.h>

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/cli/child.h"
#include "rankmesh/cli/signal_pipe.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::cli {

/// What is known so far about a job's ability to recover from a failure.
struct RecoveryState {
  /// The processes that are ranks of the job now. Spares and replaced processes are not among them.
  std::set<int> needed;
  /// How long to wait after a needed process fails. It is unset if the job cannot recover.
  std::optional<Duration> time_to_recover;
};

/// Runs the ranks of a local job. It relays their output and forwards signals to them. When a
/// process that the job needs fails, it stops the others.
///
/// It takes over the signal handlers of the whole process, so only one can exist at a time.
class Supervisor {
 public:
  /// Starts the next rank.
  void start(const std::vector<std::string>& command, const Environment& environment,
             bool prefix_output);

  /// Waits until every process has ended, and returns the exit status of the first needed one that
  /// failed. Once any has ended, it calls `state` periodically to learn which are needed.
  int wait(const std::function<RecoveryState()>& state);

 private:
  struct Failure {
    int rank;
    Termination termination;
    detail::Deadline::Clock::time_point time;
  };

  [[nodiscard]] bool is_reviewing() const;
  void relay_until_something_happens();
  void take_signal();
  void note_termination(int rank);
  void review(const RecoveryState& state);
  void escalate();
  void signal_all(int number) const;

  SignalPipe signals_;
  std::deque<Child> children_;
  std::vector<bool> ended_;
  std::vector<Failure> failures_;  ///< in order; excludes processes that were told to stop
  std::optional<int> stopped_by_;  ///< the signal that asked this process to end
  bool told_to_stop_ = false;
  /// When to stop the remaining processes. It is set once all the needed ones have ended.
  std::optional<detail::Deadline> unneeded_deadline_;
  std::optional<detail::Deadline> next_step_;
};

}  // namespace rankmesh::cli
