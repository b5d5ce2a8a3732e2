#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/control/errors.h"

/// Once digests have shown that the members of a call disagree, these functions say who passed
/// what.
namespace rankmesh::detail {

/// What one member passed to a call, in the form in which it is sent to the others.
struct Declaration {
  /// A part of an all-to-all.
  struct Part {
    std::string tensor;  ///< A text such as "float32[2, 3]".
    std::int64_t bytes = 0;

    auto fields() { return std::tie(tensor, bytes); }
  };

  static Declaration of(const Record& call, const Signature& signature);

  auto fields() {
    return std::tie(rank, member, who, call, operation, arguments, sent, expected, digest);
  }

  int rank = 0;
  int member = 0;    ///< The member's rank within the group.
  std::string who;   ///< A text such as "rank 5 (tp 1, pp 1)".
  std::string call;  ///< A text such as "tp #12".
  std::string operation;
  std::vector<std::string> arguments;
  std::vector<Part> sent, expected;  ///< These have one part for each member.
  Digest digest;
};

/// Returns the verdict on members whose digests disagree. The declaration of a member that has just
/// ended may be missing.
Verdict verdict_on(std::vector<Declaration> declarations);

/// Returns the verdict on this rank's transfer, whose peer has made the `other` call.
Verdict verdict_on(const Record& transfer, const CallHeader& other);

}  // namespace rankmesh::detail
