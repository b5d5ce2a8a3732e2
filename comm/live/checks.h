#pragma once

#include <string>

#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail {

/// Throws NanError if a tensor that the call sends holds a NaN. On a device, this blocks the host.
void refuse_nan(const GroupInfo& group, const Call& call);

/// Compares the call with what the other members, or the other end, are calling. If they differ,
/// all of them get a MismatchError, and nothing else has been sent.
void agree(Wire& wire, const Call& call);

/// "rank 2 calls X, while ranks [0, 1, 3] call Y", the odd ones out first. `signatures` has an
/// entry for each member, and an empty one is left out. Empty if the rest all agree.
std::string describe_disagreement(const GroupInfo& group,
                                  const std::vector<std::string>& signatures);

}  // namespace rankmesh::detail
