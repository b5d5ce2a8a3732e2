#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/comm/types/errors.h"
#include "rankmesh/comm/types/trace.h"

namespace rankmesh {

/// What every rank of a job is doing.
struct JobReport {
  struct Rank {
    enum class State : std::uint8_t {
      kWorking,  ///< in the program's own code
      kWaiting,
      kClosed,
      kStopped,  ///< or frozen
      kDead,
      kUnreachable,
    };

    int rank = 0;
    State state = State::kWorking;
    std::string host;
    std::string call;  ///< in which it waits: "tp.all_reduce #812"
    double waited_s = 0;
    std::string line;                ///< the innermost of `stack` that is no library's
    std::vector<std::string> stack;  ///< outermost first: "train.py:40 in main"
    std::map<std::string, GroupStats> groups;
  };
  /// A rank that, step after step, makes the others wait.
  struct Straggler {
    int rank = 0;
    double late_ms = 0;  ///< each time
    double share = 0;    ///< of the job's time
    std::string group;   ///< in which that shows most
  };
  /// A kind of group, and the members of each.
  using Kind = std::pair<std::string, std::vector<std::vector<int>>>;

  std::optional<Verdict> verdict;     ///< unset unless the job is stuck
  std::vector<Straggler> stragglers;  ///< latest first
  std::string stragglers_host;        ///< if they all share one, in a job that has several
  std::vector<Rank> ranks;
  std::vector<Kind> mesh;  ///< only if it was asked for
};

struct StatusOptions {
  /// By default $RANKMESH_SECRET, or the one that the ranks agreed on if the job is this user's.
  std::optional<std::string> secret;
  bool with_mesh = false;
};

/// Asks the job whose store is at "HOST:PORT", by default $MASTER_ADDR and $MASTER_PORT. Any
/// process may. Throws SetupError within 3 seconds if there is no such job, or the secret is wrong.
JobReport ask_job(const std::string& address = "", const StatusOptions& options = {});

/// For people: the verdict, the ranks folded by what they do, the stragglers and the stacks.
std::string to_text(const JobReport& report, bool with_stacks = true);
std::string to_json(const JobReport& report);
/// In Prometheus's text format.
std::string to_prometheus(const JobReport& report);

namespace detail {
/// Throws MalformedMessage.
JobReport report_from_json(const std::string& text);
/// The same as in the report's JSON: "late".
std::string name_of(Verdict::Cause cause);
}  // namespace detail

}  // namespace rankmesh
