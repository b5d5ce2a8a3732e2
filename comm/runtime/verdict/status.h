#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/control/errors.h"

namespace rankmesh::detail {

/// What one rank is doing, as far as its peers' waits can depend on it.
///
/// A *stream* is a run of calls that are numbered together: a group's collectives, or its sends to
/// or receives from one peer.
struct RankStatus {
  struct OpenCall {
    enum class Kind : std::uint8_t { kCollective, kTransfer, kRemoteCall };

    std::int64_t id = 0;
    Kind kind = Kind::kCollective;
    std::string group;
    std::string stream;
    std::string peer_stream;  ///< The stream that holds the matching call on the other ranks.
    std::int64_t sequence = 0;
    std::string name;            ///< A text such as "tp all_reduce #12".
    std::string signature;       ///< It is empty if the call matches any signature.
    Ranks others;                ///< The ranks that must take part. This rank may be among them.
    bool awaited = false;        ///< The rank cannot go on until the call is done.
    std::int64_t behind = 0;     ///< The id of an open call that must finish first, or 0.
    bool gpu_is_behind = false;  ///< The rank has launched it, but its GPU has not reached it.

    auto fields() {
      return std::tie(id, kind, group, stream, peer_stream, sequence, name, signature, others,
                      awaited, behind, gpu_is_behind);
    }
  };
  struct Progress {
    std::int64_t entered = 0;
    std::string last_signature;

    auto fields() { return std::tie(entered, last_signature); }
  };
  /// The first operation that failed on the rank.
  struct Failure {
    std::string call;
    Verdict verdict;

    auto fields() { return std::tie(call, verdict); }
  };

  int generation = 0;
  bool closed = false;
  /// It closed because of a failure, such as an uncaught exception.
  bool closed_after_failure = false;
  std::vector<OpenCall> calls;
  std::map<std::string, Progress> streams;
  std::string last_call;
  std::set<std::string> failed_groups;
  std::optional<Failure> failure;

  auto fields() {
    return std::tie(generation, closed, closed_after_failure, calls, streams, last_call,
                    failed_groups, failure);
  }
};

/// The verdicts on one rank's calls, by the id of the call.
using CallVerdicts = std::map<std::int64_t, Verdict>;

}  // namespace rankmesh::detail
