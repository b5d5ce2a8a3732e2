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

/// A snapshot of what every rank of a job is doing. ask_job() and ProcessGroupCollection::status()
/// return one.
struct JobReport {
  /// What one rank is doing. Only `rank` and `state` are set if the rank did not answer.
  struct Rank {
    enum class State : std::uint8_t {
      kWorking,      ///< It is running the program's own code.
      kWaiting,      ///< It is waiting in a call.
      kClosed,       ///< It has closed its collection.
      kStopped,      ///< Its process is stopped or frozen.
      kDead,         ///< Its process ended without closing its collection.
      kUnreachable,  ///< It cannot be reached over the network.
    };

    int rank = 0;
    State state = State::kWorking;
    std::string host;
    std::string call;     ///< The call in which it waits, such as "tp.all_reduce #812".
    double waited_s = 0;  ///< How many seconds it has waited in that call.
    std::string line;     ///< The innermost frame of `stack` that is not in a library.
    /// Its stack, outermost frame first. A frame reads like "train.py:40 in main".
    std::vector<std::string> stack;
    /// The statistics of the groups that it has used, by name.
    std::map<std::string, GroupStats> groups;
  };
  /// A rank that makes the others wait, step after step.
  struct Straggler {
    int rank = 0;
    double late_ms = 0;  ///< By how many milliseconds it is typically late.
    double share = 0;    ///< The fraction of the job's time that this costs, from 0 to 1.
    std::string group;   ///< The group in which the delay shows most.
  };
  /// The name of a kind of group, such as "tp", and the members of each group of that kind.
  using Kind = std::pair<std::string, std::vector<std::vector<int>>>;

  std::optional<Verdict> verdict;     ///< Why the job is stuck. It is unset if the job is not.
  std::vector<Straggler> stragglers;  ///< The one with the longest delay comes first.
  /// The host that all the stragglers share. It is empty unless they share one and the job has
  /// several hosts.
  std::string stragglers_host;
  std::vector<Rank> ranks;  ///< Indexed by rank.
  std::vector<Kind> mesh;   ///< The job's groups. Empty unless StatusOptions::with_mesh was set.
};

/// The options of ask_job().
struct StatusOptions {
  /// The job's secret. The default is $RANKMESH_SECRET or, if the job belongs to the same user, the
  /// secret that its ranks agreed on.
  std::optional<std::string> secret;
  bool with_mesh = false;  ///< Whether to fill in JobReport::mesh.
};

/// Asks a running job what its ranks are doing. `address` is the "HOST:PORT" of the job's store,
/// and defaults to $MASTER_ADDR and $MASTER_PORT. Any process may call it, and need not be part of
/// the job.
///
/// Throws SetupError within 3 seconds if there is no job at that address or the secret is wrong.
/// Throws ArgumentError if the address is missing or malformed.
JobReport ask_job(const std::string& address = "", const StatusOptions& options = {});

/// Formats the report for people, as `rankmesh status` prints it. It shows the verdict, the ranks
/// grouped by what they are doing, the stragglers and, optionally, the stacks.
std::string to_text(const JobReport& report, bool with_stacks = true);
/// Formats the report as one line of JSON.
std::string to_json(const JobReport& report);
/// Formats the report as metrics in Prometheus's text format.
std::string to_prometheus(const JobReport& report);

namespace detail {
/// Parses the output of to_json(). Throws MalformedMessage if the text is not such a report.
JobReport report_from_json(const std::string& text);
}  // namespace detail

}  // namespace rankmesh
