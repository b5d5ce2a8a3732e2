#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/comm/core/bytes.h"
#include "rankmesh/comm/errors.h"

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
    std::string peer_stream;  ///< the stream in which the others answer it
    std::int64_t sequence = 0;
    std::string operation;
    std::string signature;    ///< empty if it goes with any
    Ranks others;             ///< whom it needs; this rank may be among them
    bool awaited = false;     ///< the rank cannot go on until it is done
    std::int64_t behind = 0;  ///< the id of an open call that must finish first, if any
  };
  struct Progress {
    std::int64_t entered = 0;
    std::string last_signature;
  };
  /// The first operation that failed on the rank.
  struct Failure {
    std::string call;
    Verdict verdict;
  };

  GlobalRank rank{0};
  bool closed = false;
  std::vector<OpenCall> calls;
  std::map<std::string, Progress> streams;
  std::string last_call;  ///< such as "tp all_reduce #11"
  std::set<std::string> failed_groups;
  std::optional<Failure> failure;
};

/// Its size grows with the runs of equal steps among a group's members, not with their number.
void write_status(ByteWriter& out, const RankStatus& status);
RankStatus read_status(ByteReader& in);

void write_verdict(ByteWriter& out, const Verdict& verdict);
Verdict read_verdict(ByteReader& in);

}  // namespace rankmesh::detail
