#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/comm/rpc/server.h"
#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/groups/status/pace.h"
#include "rankmesh/groups/status/stack.h"

namespace rankmesh::detail {

/// One rank's answer to a status query. summarise() combines these into a JobReport.
struct RankReport {
  struct Group {
    std::int64_t calls = 0;
    std::int64_t bytes = 0;
    std::int64_t waiting_ns = 0;
    /// Identifies the group among those of the same name, alike on all its members.
    std::string instance;
    std::vector<Mark> marks;

    auto fields() { return std::tie(calls, bytes, waiting_ns, instance, marks); }
  };
  /// A call to a served function that is running.
  struct Served {
    std::string group;
    std::string function;
    Stack stack;

    auto fields() { return std::tie(group, function, stack); }
  };

  std::string host;
  std::string status;  ///< An encoded RankStatus.
  // These four describe the call that has waited longest. `call` is empty if the rank is in no
  // call.
  std::string call;
  std::int64_t call_id = 0;
  std::int64_t waited_ms = 0;
  std::int64_t usual_ms = 0;
  /// Whether this query has only just turned on the timing of the rank's GPU calls, so that a later
  /// query would learn more.
  bool needs_time = false;
  Stack stack;
  std::map<std::string, Group> groups;
  Idleness idleness;
  std::vector<PaceSample> pace;
  std::vector<Served> served;
  bool has_foreign_default_group = false;

  auto fields() {
    return std::tie(host, status, call, call_id, waited_ms, usual_ms, needs_time, stack, groups,
                    idleness, pace, served, has_foreign_default_group);
  }

  /// Returns the line that the served function with this group and name is at. If it is not
  /// running, the line is that of the rank's own thread.
  [[nodiscard]] std::string line(const std::pair<std::string, std::string>& function = {}) const;
};
using RankReports = std::map<int, RankReport>;

/// Makes this rank's report. It also turns on the timing of GPU calls for the next two minutes.
/// `server` is null if the rank failed before it could serve.
RankReport report_of(Recorder& recorder, Server* server, const StackReader& read_stack,
                     const std::string& host);

}  // namespace rankmesh::detail
