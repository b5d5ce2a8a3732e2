#include "rankmesh/cli/supervisor.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/log.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::cli {
namespace {

using namespace std::chrono_literals;

/// How long the other ranks get to print their own errors after a failure.
constexpr Duration kTimeToReportErrors = 1s;
/// The time between SIGTERM and SIGKILL after a failure.
constexpr Duration kTimeToStop = 5s;
/// How long the ranks get to write a checkpoint after a signal from outside.
constexpr Duration kTimeToSave = 30s;
constexpr Duration kReviewPeriod = 100ms;

}  // namespace

void Supervisor::start(const std::vector<std::string>& command, const Environment& environment,
                       bool prefix_output) {
  const std::string prefix = fmt::format("[rank {}] ", children_.size());
  children_.emplace_back(command, environment, prefix_output ? prefix : "", prefix,
                         children_.empty());
  ended_.push_back(false);
}

int Supervisor::wait(const std::function<RecoveryState()>& state) {
  while (std::ranges::count(ended_, false) > 0) {
    relay_until_something_happens();
    take_signal();
    if (is_reviewing()) review(state());
    if (next_step_ && next_step_->expired()) escalate();
  }
  signal_all(SIGKILL);
  for (Child& child : children_) {
    child.out.finish();
    child.err.finish();
  }
  if (failures_.empty()) return stopped_by_ ? Termination{true, *stopped_by_}.exit_status() : 0;

  const auto& [rank, termination, time] = failures_.front();
  const std::size_t more = failures_.size() - 1;
  detail::report_error(fmt::format("rank {} failed first: it {}{}", rank, termination.describe(),
                                   more > 0 ? fmt::format("; {} more failed after it", more) : ""));
  return termination.exit_status();
}

void Supervisor::relay_until_something_happens() {
  std::vector<LineRelay*> relays;
  std::vector<pollfd> watched;
  for (Child& child : children_) {
    for (LineRelay* relay : {&child.out, &child.err}) {
      relays.push_back(relay);
      watched.push_back({.fd = relay->read_end(), .events = POLLIN});
    }
  }
  watched.push_back({.fd = signals_.read_end(), .events = POLLIN});
  const Duration longest = is_reviewing() ? kReviewPeriod
                           : next_step_   ? next_step_->remaining()
                                          : Duration(-1);
  poll(watched.data(), watched.size(), static_cast<int>(longest.count()));
  for (std::size_t i = 0; i < relays.size(); ++i) {
    if (watched[i].revents != 0) relays[i]->pump();
  }
}

void Supervisor::take_signal() {
  const std::optional<SignalPipe::Signal> signal = signals_.take();
  if (!signal) return;
  const int number = signal->number;
  if (number == SIGCHLD) {
    // Children that end together raise a single signal, which names the earliest of them.
    const auto first = std::ranges::find(children_, signal->sender, &Child::pid);
    if (first != children_.end()) note_termination(static_cast<int>(first - children_.begin()));
    for (int rank = 0; rank < std::ssize(children_); ++rank) note_termination(rank);
  } else if (number == SIGUSR1 || number == SIGUSR2) {
    signal_all(number);
  } else if (!stopped_by_) {
    stopped_by_ = number;
    told_to_stop_ = true;
    signal_all(number == SIGPIPE ? SIGTERM : number);
    signal_all(SIGCONT);
    next_step_.emplace(kTimeToSave);
  } else if (number != SIGPIPE) {
    signal_all(SIGKILL);
  }
}

void Supervisor::note_termination(int rank) {
  const std::optional<Termination> termination = children_[rank].termination();
  if (ended_[rank] || !termination) return;
  ended_[rank] = true;
  if (termination->exit_status() == 0 || told_to_stop_) return;
  failures_.push_back({rank, *termination, detail::Deadline::Clock::now()});
}

bool Supervisor::is_reviewing() const {
  return !told_to_stop_ && std::ranges::count(ended_, true) > 0;
}

void Supervisor::review(const RecoveryState& state) {
  std::erase_if(failures_, [&](const Failure& failure) {
    if (state.needed.contains(failure.rank)) return false;
    detail::report_error(
        fmt::format("the process started as rank {} {}; the job goes on without it", failure.rank,
                    failure.termination.describe()));
    return true;
  });
  if (!std::ranges::all_of(state.needed, [&](int rank) { return ended_.at(rank); })) {
    unneeded_deadline_.reset();
  } else if (!unneeded_deadline_) {
    unneeded_deadline_.emplace(kTimeToStop);
  }
  const bool is_beyond_recovery =
      !failures_.empty() && detail::Deadline::Clock::now() - failures_.front().time >=
                                state.time_to_recover.value_or(kTimeToReportErrors);
  if (is_beyond_recovery || (unneeded_deadline_ && unneeded_deadline_->expired())) escalate();
}

void Supervisor::escalate() {
  next_step_.emplace(kTimeToStop);
  if (std::exchange(told_to_stop_, true)) return signal_all(SIGKILL);
  signal_all(SIGTERM);
  signal_all(SIGCONT);
}

void Supervisor::signal_all(int number) const {
  for (const Child& child : children_) child.signal(number);
}

}  // namespace rankmesh::cli
