#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/groups/status/stack.h"

namespace rankmesh::detail {

/// What one rank answers when the job is asked.
struct RankReport {
  struct Group {
    std::int64_t calls = 0;
    std::int64_t bytes = 0;
    std::int64_t waiting_ns = 0;
    std::string instance;  ///< the same on its members, and on no other group's
    std::vector<Mark> marks;

    auto fields() { return std::tie(calls, bytes, waiting_ns, instance, marks); }
  };

  std::string host;
  std::string status;  ///< an encoded RankStatus
  // Its longest wait, if `call` is not empty.
  std::string call;
  std::int64_t call_id = 0;
  std::int64_t waited_ms = 0;
  std::int64_t usual_ms = 0;
  /// It works on a GPU, whose timing this question has only just switched on.
  bool needs_time = false;
  Stack stack;
  std::map<std::string, Group> groups;

  auto fields() {
    return std::tie(host, status, call, call_id, waited_ms, usual_ms, needs_time, stack, groups);
  }

  /// The innermost frame that is no library's, or else the innermost.
  [[nodiscard]] std::string line() const;
};
using RankReports = std::map<int, RankReport>;

RankReport report_of(Recorder& recorder, const StackReader& read_stack, const std::string& host);

}  // namespace rankmesh::detail
