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

/// What a job can do about a failure, as far as is known by now.
struct RecoveryState {
  std::set<int> needed;  ///< its ranks, and not its spares or those that it has replaced
  std::optional<Duration> time_to_recover;
};

/// Watches over local ranks: relays their output, passes signals on, and when one fails that the
/// job cannot do without, stops the rest. It takes over the signals, whichever thread they come to,
/// so a process can have only one at a time.
class Supervisor {
 public:
  /// Starts the next rank.
  void start(const std::vector<std::string>& command, const Environment& environment,
             bool prefix_output);

  /// Returns once all have ended, with the exit status of the first needed one that failed.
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
  std::vector<Failure> failures_;  ///< those that came of their own accord, in order
  std::optional<int> stopped_by_;  ///< the signal that asked this process to end
  bool told_to_stop_ = false;
  std::optional<detail::Deadline> unneeded_deadline_;  ///< once all that are needed have ended
  std::optional<detail::Deadline> next_step_;
};

}  // namespace rankmesh::cli
