#pragma once

#include <signal.h>

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/child.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::cli {

/// Watches over local ranks: relays their output, passes signals on, and when one fails stops the
/// rest. It takes over the signals, so make it before any thread.
class Supervisor {
 public:
  Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  /// Starts the next rank.
  void start(const std::vector<std::string>& command, const Environment& environment,
             bool prefix_output);

  /// Returns once all have ended, with the exit status of the first that failed.
  int wait();

 private:
  void relay_until_something_happens();
  void take_signal();
  void note_ending(int rank);
  void escalate();
  void signal_all(int number) const;

  sigset_t mask_before_{};
  int signals_ = -1;
  std::deque<Child> children_;
  std::vector<bool> ended_;
  std::vector<std::pair<int, Ending>> failures_;  ///< those that came of their own accord, in order
  std::optional<int> stopped_by_;                 ///< the signal that asked this process to end
  bool told_to_stop_ = false;
  std::optional<detail::Deadline> next_step_;
};

}  // namespace rankmesh::cli
