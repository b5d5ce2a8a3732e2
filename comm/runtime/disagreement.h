#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/control/errors.h"

/// Once digests have shown that members disagree, these find out who passed what.
namespace rankmesh::detail {

/// What one member passed to a call, in the form in which the others are told.
struct Declaration {
  /// A part of an all-to-all.
  struct Part {
    std::string tensor;  ///< such as "float32[2, 3]"
    std::int64_t bytes = 0;

    auto fields() { return std::tie(tensor, bytes); }
  };

  static Declaration of(const Record& call, const Signature& signature);

  auto fields() {
    return std::tie(rank, member, who, call, operation, arguments, sent, expected, digest);
  }

  int rank = 0;
  int member = 0;    ///< its rank within the group
  std::string who;   ///< such as "rank 5 (tp 1, pp 1)"
  std::string call;  ///< such as "tp #12"
  std::string operation;
  std::vector<std::string> arguments;
  std::vector<Part> sent, expected;  ///< by member
  Digest digest;
};

/// The verdict on members whose digests disagree. A member that has just ended has no declaration.
Verdict verdict_on(std::vector<Declaration> declarations);

/// The verdict on this rank's transfer, whose peer has made the `other` call.
Verdict verdict_on(const Record& transfer, const CallHeader& other);

}  // namespace rankmesh::detail
