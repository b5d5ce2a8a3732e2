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

    /// A call to a served function that the rank is running.
    struct Served {
      std::string group;
      std::string function;
      std::string line;  ///< This and `stack` are like the rank's own.
      std::vector<std::string> stack;
    };

    int rank = 0;
    State state = State::kWorking;
    std::string host;
    std::string call;     ///< The call in which it waits, such as "tp.all_reduce #812".
    double waited_s = 0;  ///< How many seconds it has waited in that call.
    std::string
        line;  ///< The innermost frame of `stack` that is not in a library, without its folder.
    /// Its stack, outermost frame first. A frame reads like "/work/train.py:40 in main".
    std::vector<std::string> stack;
    /// The statistics of the groups that it has used, by name.
    std::map<std::string, GroupStats> groups;
    double idle_s = 0;            ///< How many seconds it has been in no call.
    std::vector<Served> serving;  ///< Up to four calls of each function, oldest first.
  };
  /// A rank that makes the others wait, step after step.
  struct Straggler {
    int rank = 0;
    double late_ms = 0;  ///< By how many milliseconds it is typically late.
    double share = 0;    ///< The fraction of the job's time that this costs, from 0 to 1.
    std::string group;   ///< The group in which the delay shows most.
  };
  /// A pipeline stage that keeps the other stages waiting.
  struct SlowStage {
    std::string mesh;  ///< It is empty unless the spec has named meshes.
    int stage = 0;
    std::vector<int> ranks;
    double work_share = 0;  ///< The fraction of the time in which it works instead of waiting.
    double others_work_share = 0;  ///< The same for a typical other stage.
  };
  /// A process that can replace a lost rank.
  struct Spare {
    int launcher_rank = 0;
    Rank::State state = Rank::State::kWaiting;  ///< It is kWaiting if the spare answers.
    std::string host;                           ///< It is empty unless the spare answers.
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
  double idle_s = 0;        ///< How many seconds ago any rank was last in a call.
  bool stalled = false;     ///< Whether all ranks have made no call for unusually long.
  std::vector<SlowStage> slow_stages;
  int generation = 0;
  std::vector<Spare> spares;  ///< Those that have not replaced a rank.
  /// Whether torch's default group is not rankmesh's, so that the report misses the calls in it.
  bool foreign_default_group = false;
  /// The addresses, on the host of the rank that was asked, of that process's other collections.
  /// The report misses their calls too.
  std::vector<std::string> other_collections;
};

/// The options of ask_job().
struct StatusOptions {
  /// The job's secret. The default is $RANKMESH_SECRET or, if the job belongs to the same user, the
  /// secret that its ranks agreed on.
  std::optional<std::string> secret;
  bool with_mesh = false;  ///< Whether to fill in JobReport::mesh.
};

/// Asks a running job what its ranks are doing. Any process may call it, and need not be part of
/// the job. `address` is the "HOST:PORT" of the job's store or of torchrun's rendezvous, or a name
/// that the job or the list of jobs has printed. It defaults to $MASTER_ADDR and $MASTER_PORT, or
/// else to this user's only job on this host.
///
/// Throws SetupError within 3 seconds if there is no such job or the secret is wrong. Throws
/// ArgumentError if the address is malformed, or if it fits several jobs, which the error lists.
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
